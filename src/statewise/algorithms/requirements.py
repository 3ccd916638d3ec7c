"""What the algorithms other than the actor-critic need of a run. Each refusal names the loss."""

from statewise.algorithms.setup import Setup
from statewise.errors import UserError

# These must be off, however they were set.
FOR_OBJECTIVES = ("entropy.bonus", "entropy.temperature", "update.target_kl", "eval.labels")


def needs_continuous_actions(setup: Setup) -> None:
    spec = setup.spec
    if setup.layout.action.counts:
        raise UserError(
            f"loss={spec.loss.name} needs continuous actions alone, unlike {spec.env.label}'s."
        )


def needs_squash(setup: Setup, *allowed: str) -> None:
    spec = setup.spec
    if spec.policy.squash not in allowed:
        raise UserError(f"loss={spec.loss.name} needs policy.squash={' or '.join(allowed)}.")


def has_no_objective(setup: Setup, *also_off: str) -> None:
    """For an algorithm that learns Q by a rule of its own."""
    loss = f"loss={setup.spec.loss.name}"
    for key in (*FOR_OBJECTIVES, *also_off):
        if setup.spec.flat[key]:
            raise UserError(f"{key} has no meaning for {loss}.")
    setup.unused["update.advantages"] = f"{loss} uses no advantages"
    setup.unused["critic.weight"] = f"{loss} trains its critic with an optimiser of its own"


def has_fixed_sigma(setup: Setup) -> None:
    needs_squash(setup, "tanh", "sin", "none")
    has_no_objective(setup, "policy.sigma.state_dependent")
    setup.policy.set_std(setup.spec.policy.sigma.init)  # Also after init_from.
    setup.unused.pop("policy.sigma.init", None)
    for key in ("min", "max", "log"):
        setup.unused[f"policy.sigma.{key}"] = (
            f"loss={setup.spec.loss.name} does not learn its sigma"
        )


def needs_plain_returns(setup: Setup) -> None:
    """For an algorithm that has neither a gain nor weights for states."""
    spec = setup.spec
    if spec.criterion == "average":
        raise UserError(f"loss={spec.loss.name} cannot maximise criterion=average.")
    if spec.state_weighting != "uniform":
        raise UserError(f"state_weighting has no meaning for loss={spec.loss.name}.")
