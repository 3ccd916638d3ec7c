"""The rules for the settings of the bundled estimators, algorithms and sequence objectives."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from statewise.validation import Count, NonNegative, Positive, Real, Section, Share

BUNDLED_ESTIMATORS = "statewise.advantages."

PositiveShare = Annotated[Share, Field(gt=0)]


class _Estimator(Section):
    model_config = ConfigDict(extra="allow")

    lam: Share = Field(1.0, alias="lambda")
    cap: bool = False
    rho_bar: Positive = 1.0
    c_bar: Positive = 1.0
    n: Annotated[Count, Field(le=1000)] = 1
    from_q: bool = True
    scale: Literal["deviation", "none", "leave_one_out"] = "deviation"


class _Loss(Section):
    name: str
    target: str = Field(alias="_target_")
    digest: str | None = None


class _Dpg(_Loss):
    polyak: PositiveShare
    policy_lr_scale: Positive


class _Sac(_Loss):
    polyak: PositiveShare
    temperature: Positive
    learn_temperature: bool
    target_entropy: Real


class _Td3(_Loss):
    polyak: PositiveShare
    policy_delay: Annotated[Count, Field(le=16)]
    target_noise: NonNegative
    target_noise_clip: NonNegative


class _QLearning(_Loss):
    first_epsilon: Share
    last_epsilon: Share
    exploration: PositiveShare


class _Dqn(_QLearning):
    double: bool
    polyak: PositiveShare
    target_every: Annotated[Count, Field(le=2**24)]


class _Pqn(_QLearning):
    lam: Share = Field(alias="lambda")


class _Clip(_Loss):
    low: Positive
    high: Positive


class _Cispo(_Loss):
    cap: Positive


class _Sapo(_Loss):
    tau_positive: Positive
    tau_negative: Positive


OBJECTIVES: dict[str, type[Section]] = {
    **{f"statewise.objectives.{name}": _Clip for name in ("clip", "gspo", "rloo")},
    "statewise.objectives.cispo": _Cispo,
    "statewise.objectives.sapo": _Sapo,
}
ALGORITHMS: dict[str, type[Section]] = {
    "statewise.algorithms.dpg.Dpg": _Dpg,
    "statewise.algorithms.sac.Sac": _Sac,
    "statewise.algorithms.td3.Td3": _Td3,
    "statewise.algorithms.dqn.Dqn": _Dqn,
    "statewise.algorithms.pqn.Pqn": _Pqn,
}


def checked_if_bundled(section: str, data: Any) -> Any:
    """The settings of a loss or an estimator, each in its right type."""
    target = str(data.get("_target_")) if isinstance(data, dict) else ""
    rules = (OBJECTIVES | ALGORITHMS).get(target)
    if target.startswith(BUNDLED_ESTIMATORS):
        rules = _Estimator
    if rules is None:
        return data
    checked = rules.parse(data, f"{section}.").model_dump()
    return {key: checked[key] for key in data}
