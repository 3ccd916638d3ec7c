"""Figures that show how learning goes, and have no part in it.

A name that begins with an underscore is an ingredient of a column, and no column itself.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from statewise.networks.distributions import Categorical, Distribution


def of_critic(value: Tensor, target: Tensor) -> dict[str, Tensor]:
    residual = target - value.detach()
    return {
        "value_loss": residual.square(),
        "_residual": residual,
        "_target": target,
        "_target_squared": target.square(),
    }


def of_policy(pi: Distribution, log_pi: Tensor, policy_loss: Tensor) -> dict[str, Tensor]:
    (slope,) = torch.autograd.grad(
        policy_loss.sum(), log_pi, retain_graph=True, materialize_grads=True
    )
    figures = {"policy_loss": policy_loss, "skipped": slope == 0}
    return figures if isinstance(pi, Categorical) else figures | {"sigma": pi.std}


def columns(means: Mapping[str, float]) -> dict[str, float]:
    """A generation's columns, from the means over all its minibatches."""
    shown = {name: mean for name, mean in means.items() if not name.startswith("_")}
    if "_change_squared" in means:
        change = means["ratio_mean"] - 1
        variance = means["_change_squared"] - change * change
        shown["ratio_std"] = math.sqrt(max(variance, 0))
    if "_target_squared" in means:
        variance = means["_target_squared"] - means["_target"] * means["_target"]
        missed = means["value_loss"] - means["_residual"] * means["_residual"]
        shown["explained_variance"] = 1 - missed / variance if variance > 0 else math.nan
    return shown
