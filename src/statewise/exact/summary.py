"""Everything that `statewise exact evaluate` reports about a case, by name."""

from contextlib import suppress
from typing import Any

from statewise.errors import UserError
from statewise.exact import lqr
from statewise.exact.evaluation import evaluate, undiscounted_direction
from statewise.exact.mdp import Case
from statewise.exact.optimum import optimum


def summarize(case: Case | lqr.LqrCase) -> dict[str, Any]:
    """Numbers and arrays. A figure that does not exist for this case is left out."""
    return _finite(case) if isinstance(case, Case) else _regulator(case)


def _finite(case: Case) -> dict[str, Any]:
    at = evaluate(case.mdp, case.policy, case.criterion)
    names = "objective", "values", "action_values", "occupancy", "gradient"
    found = {name: getattr(at, name) for name in names}
    if case.criterion.name == "discounted" and case.mdp.terminal.any():
        with suppress(UserError):  # Some episode never ends, so its visits are infinite.
            found["undiscounted_direction"] = undiscounted_direction(at)
    return found | {"optimal_objective": optimum(case.mdp, case.criterion, at.policy).objective}


def _regulator(case: lqr.LqrCase) -> dict[str, Any]:
    if case.criterion.temperature:
        raise UserError("An LQR's policy is deterministic, so it takes no temperature.")
    best = lqr.optimal(case.system, case.criterion)
    at = lqr.Regulator(case.system, case.gain, case.criterion)
    if not at.stable:
        raise UserError(
            f"The gain K is unstable: A - B K has spectral radius {at.radius:.6g}, which should be "
            f"below {case.criterion.discount**-0.5:.6g}. "
            f"The optimal gain is {best.gain.round(6).tolist()}."
        )
    names = "objective", "value_matrix", "value_offset", "state_moment", "gradient"
    found = {name: getattr(at, name) for name in names}
    found["closed_loop_spectral_radius"] = at.radius
    found |= {"optimal_gain": best.gain, "optimal_objective": best.objective}
    if case.probe:
        found["probe_value"] = at.value(case.probe[0])
        found["probe_action_value"] = at.action_value(*case.probe)
        found["probe_action_gradient"] = at.action_gradient(*case.probe)
    if case.criterion.name == "discounted" and (biased := at.undiscounted_direction) is not None:
        found["undiscounted_direction"] = biased
    return found
