"""Keys that have no effect on a run, given its other settings."""

from collections.abc import Mapping

from statewise.bundled_rules import BUNDLED_ESTIMATORS
from statewise.runs.job import Job
from statewise.spec import REMEMBERING, Spec

# A value that asks for nothing is never a mistake. Nor are false and null.
NEUTRAL = {
    "gamma": 1,
    "state_weighting": "uniform",
    "entropy.bonus": 0,
    "entropy.temperature": 0,
    "replay.size": 0,
    "replay.sample": 0,
    "update.epochs": 1,
    "optimizer.weight_decay": 0,
    "schedule.lr": 1,
    "schedule.margin": 1,
    "normalize.epsilon": 0,
}
STOCK_KEYS = ("width", "depth", "activation", "layer_norm", "init")


def unused_by(spec: Spec) -> dict[str, str]:
    """The keys and sections that the settings alone show to be unused, each with the reason."""
    unused = {}
    if spec.criterion != "discounted":
        unused["gamma"] = f"criterion={spec.criterion} does not discount"
    if spec.criterion != "average":
        unused["critic.gain_rate"] = "it is for criterion=average"
    if "margin" not in spec.loss.settings:
        unused["schedule.margin"] = f"loss={spec.loss.name} has no setting called margin"
    if spec.replay.transitions:
        unused["update.epochs"] = "each minibatch of transitions is drawn anew"
        unused["update.recompute"] = "the targets of transitions are always computed afresh"
    if not spec.replay.size:
        unused["replay.prefill"] = "replay.size is 0"
    if not spec.replay.sample and not spec.replay.prefill:
        unused["replay.size"] = "replay.sample is 0, so nothing is replayed"
    if not spec.normalize.observations and not spec.normalize.rewards:
        unused["normalize.epsilon"] = "nothing is normalised"
    if not spec.env.target:
        unused["env.file"] = "a Gymnasium environment takes its arguments in env.kwargs"
    if spec.advantage.target.startswith(BUNDLED_ESTIMATORS):
        unused["advantage.name"] = "it is only a label; choose an estimator with advantage=NAME"
    for key in {"lambda", "cap"} - spec.advantage.settings.keys():
        unused[f"advantage.{key}"] = f"advantage={spec.advantage.name} has no {key}"

    for name, part in (
        ("policy", spec.policy),
        ("critic", spec.critic),
        ("optimizer", spec.optimizer),
    ):
        if not part.target:
            unused[f"{name}.kwargs"] = f"it is for a class that {name}._target_ names"
    for name, network in (("policy", spec.policy), ("critic", spec.critic)):
        if network.target:
            for key in (*STOCK_KEYS, "convolutions"):
                unused[f"{name}.{key}"] = f"{network.target} takes its arguments in {name}.kwargs"
        elif network.depth == 0:
            for key in ("activation",) if spec.network in REMEMBERING else ("width", "activation"):
                unused[f"{name}.{key}"] = f"{name}.depth=0 leaves no hidden layer"
    if spec.critic.shared:
        for key in (*STOCK_KEYS, "convolutions", "_target_", "kwargs"):
            unused[f"critic.{key}"] = "with critic.shared=true, the critic is the policy's network"
    if spec.network == "transformer":
        unused["policy.layer_norm"] = unused["critic.layer_norm"] = "a transformer always has it"
    if (
        spec.network in REMEMBERING
        and spec.policy.target
        and (spec.critic.target or spec.critic.shared)
    ):
        unused["network"] = "your own modules replace the stock networks"
    return unused


def reason_for(key: str, unused: Mapping[str, str]) -> str | None:
    """Why `key` is unused, if it or a section that holds it is."""
    return next((why for name, why in unused.items() if f"{key}.".startswith(f"{name}.")), None)


def idle_keys(job: Job, also_unused: Mapping[str, str]) -> dict[str, str]:
    """The typed keys with no effect on this run. The pre-flight checks give `also_unused`."""
    unused, flat = unused_by(job.spec) | dict(also_unused), job.spec.flat
    idle = {}
    for key in sorted(job.typed):
        value = flat.get(key, "")
        neutral = value is None or value is False or value == NEUTRAL.get(key, {})
        referred_to = any(f"${{{key}}}" in line for line in job.overrides)
        if (reason := reason_for(key, unused)) and not neutral and not referred_to:
            idle[key] = reason
    return idle


def no_effect(key: str, reason: str) -> str:
    return f"{key} has no effect: {reason.rstrip('.')}."
