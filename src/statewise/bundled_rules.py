"""The rules for the settings of the bundled estimators and algorithms."""

from typing import Annotated, Any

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


class _Algorithm(Section):
    name: str
    target: str = Field(alias="_target_")
    digest: str | None = None


class _Dpg(_Algorithm):
    polyak: PositiveShare
    policy_lr_scale: Positive


class _Sac(_Algorithm):
    polyak: PositiveShare
    temperature: Positive
    learn_temperature: bool
    target_entropy: Real


class _Td3(_Algorithm):
    polyak: PositiveShare
    policy_delay: Annotated[Count, Field(le=16)]
    target_noise: NonNegative
    target_noise_clip: NonNegative


class _QLearning(_Algorithm):
    first_epsilon: Share
    last_epsilon: Share
    exploration: PositiveShare


class _Dqn(_QLearning):
    double: bool
    polyak: PositiveShare
    target_every: Annotated[Count, Field(le=2**24)]


class _Pqn(_QLearning):
    lam: Share = Field(alias="lambda")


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
    rules = _Estimator if target.startswith(BUNDLED_ESTIMATORS) else ALGORITHMS.get(target)
    if rules is None:
        return data
    checked = rules.parse(data, f"{section}.").model_dump()
    return {key: checked[key] for key in data}
