"""A pre-flight check: one full-size update in eager PyTorch, on a few steps that are repeated."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Algorithm, diagnostics
from statewise.components import Estimator
from statewise.envs.traits import Traits
from statewise.envs.vector import Transition, VectorEnv
from statewise.errors import UserError, describe, system_fault
from statewise.fingerprints.sources import Sources
from statewise.networks.spaces import Layout
from statewise.networks.stored import StoredPolicy
from statewise.spec import Spec
from statewise.training import columns
from statewise.training.diagnostics import sees_only_the_state
from statewise.training.environments import Environments
from statewise.training.purity import no_python_state
from statewise.training.trainer import make_callbacks, make_logger
from statewise.training.training import Metrics, Training

STEPS = 3
APPLIED_BY_THE_ALGORITHM = (
    *("entropy.bonus", "entropy.temperature", "critic.weight"),
    *("state_weighting", "update.advantages", "update.target_kl"),
)


def try_algorithm(
    spec: Spec, layout: Layout, traits: Traits, source: StoredPolicy | None
) -> dict[str, str]:
    """Raises UserError if runs of this shape cannot train. Returns why keys have no effect."""
    make_callbacks(spec)
    with tempfile.TemporaryDirectory() as folder:
        make_logger(spec, Path(folder))
    spec = spec.replace(device="cpu", backend="torch")
    try:
        training, learned = _trial(spec, layout, source)
        if _has_users_code(spec) and _results(training, learned) != _results(
            *_trial(spec, layout, source)
        ):
            raise UserError(
                "Two trial updates from the same seed gave different results. The code reads the "
                "clock, keeps state somewhere, or makes a generator with no seed, such as "
                "np.random.default_rng(). Draw from torch.rand or np.random.rand, which follow the "
                "run's seed."
            )
    except Exception as error:
        if isinstance(error, UserError) or system_fault(error):
            raise
        texts = [f"loss.{key}={x}" for key, x in spec.loss.settings.items() if isinstance(x, str)]
        hint = ""
        if texts and not spec.loss.target.startswith("statewise."):
            hint = f" The loss was given {' and '.join(texts)} as text."
        raise UserError(
            f"A trial update with loss={spec.loss.name} raised {describe(error)}.{hint}"
        ) from error
    if traits.loses_last_mask and _values_actions(training.algorithm):
        raise UserError(
            f"At a time limit, loss={spec.loss.name} needs the mask of the last observation, and "
            "this simulator has reset by the time that action_masks() is called. Give the masks in "
            "its info and final_info, or use another autoreset mode."
        )
    if spec.eval.labels and not sees_only_the_state(training.algorithm):
        raise UserError("eval.labels cannot be measured with memory, or with action masks.")
    columns.check_names(diagnostics.columns(learned), spec)
    return _never_read(training) | training.setup.unused


def _values_actions(algorithm: Algorithm) -> bool:
    estimators = (x for x in algorithm.modules() if isinstance(x, Estimator))
    return algorithm.is_greedy or any(estimator.asks_for_q for estimator in estimators)


def _never_read(training: Training) -> dict[str, str]:
    """The keys that a user's algorithm must apply itself, and that its code never names."""
    kind, loss = type(training.algorithm), training.spec.loss
    if kind.__module__.startswith("statewise."):
        return {}
    words: set[str] = set()
    for ancestor in kind.__mro__[: kind.__mro__.index(Algorithm)]:
        words |= Sources().words_behind(ancestor.__module__, ancestor.__name__)
    keys = list(APPLIED_BY_THE_ALGORITHM)
    if not training.setup.has_objective:
        keys += [f"loss.{key}" for key in (*loss.settings, "state")]
    if "state_weight" in words:
        words.add("state_weighting")
    unread = [key for key in keys if key.rpartition(".")[2] not in words]
    return dict.fromkeys(unread, f"{loss.target} never reads it")


def _trial(spec: Spec, layout: Layout, source: StoredPolicy | None) -> tuple[Training, Metrics]:
    training = Training(spec, _WithoutSimulators(spec, layout, Traits()), source)
    with no_python_state(training.algorithm, training.envs.tensor_env):
        return training, _update_once(training)


def _has_users_code(spec: Spec) -> bool:
    parts = spec.env, spec.loss, spec.advantage, spec.policy, spec.critic, spec.optimizer
    own_classifier = "." in str(spec.loss.settings.get("classifier"))
    return own_classifier or any(x.target and not x.target.startswith("statewise.") for x in parts)


def _results(training: Training, learned: Metrics) -> list[object]:
    return [repr(learned), *(x.detach().numpy().tobytes() for x in training.algorithm.parameters())]


def _update_once(training: Training) -> Metrics:
    spec, actor, rng = training.spec, training.rollout.actor, np.random.default_rng(0)
    copies, features = spec.rollout.envs, actor.envs.noise_features
    steps = [
        actor.step(training.policy.noise(rng, copies), torch.rand(copies, features))
        for _ in range(STEPS)
    ]
    repeated = torch.arange(spec.rollout.steps) % STEPS
    for name in steps[0]:
        training.rollout.recorded[name] = torch.stack([step[name] for step in steps])[repeated]
    return training.learner.try_one_update(training.rollout.trajectories())


class _WithoutSimulators(Environments):
    """They have had checks of their own, and may be slow to make."""

    def vector(self, copies: int) -> VectorEnv:
        if self.tensor_env is None:
            return _Noise(copies, self.layout)
        return super().vector(copies)


class _Noise(VectorEnv):
    def __init__(self, copies: int, layout: Layout) -> None:
        self.copies, self.layout, self._starts_alike = copies, layout, False

    def start(self, rng: np.random.Generator) -> None:
        """It has no episodes."""

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        self._starts_alike = True

    def observe(self) -> Tensor:
        layout, parts = self.layout, []
        for leaf in layout.row:
            part = torch.rand(self.copies, leaf.features)
            if leaf not in layout.observation:  # The mask.
                part = torch.ones_like(part)
            if layout.is_bytes:
                part = part.round().byte() if leaf.is_bytes else part.view(torch.uint8)
            parts.append(part)
        rows = torch.cat(parts, -1)
        return rows[:1].repeat(self.copies, 1) if self._starts_alike else rows

    def step(self, action: Tensor, noise: Tensor) -> Transition:
        never, self._starts_alike = torch.zeros(self.copies), False
        return Transition(self.observe(), torch.randn(self.copies), never, never)
