"""Figures that show how learning goes, and have no part in it.

A name that begins with an underscore is an ingredient of a column, and no column itself.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from statewise.errors import UserError
from statewise.networks.distributions import Categorical, Distribution


def of_critic(value: Tensor, target: Tensor) -> dict[str, Tensor]:
    residual = target - value.detach()
    return {
        "value_loss": residual.square(),
        "_residual": residual,
        "_target": target,
        "_target_squared": target.square(),
    }


def of_policy(
    pi: Distribution, log_pi: Tensor, log_mu: Tensor, policy_loss: Tensor, entropy: Tensor
) -> dict[str, Tensor]:
    (slope,) = torch.autograd.grad(
        policy_loss.sum(), log_pi, retain_graph=True, materialize_grads=True
    )
    figures = {"policy_loss": policy_loss, "skipped": slope == 0}
    if not isinstance(pi, Categorical):
        figures["sigma"] = pi.std.mean(-1)
    log_ratio = (log_pi - log_mu).detach()
    ratio = log_ratio.exp()
    kl = ratio - 1 - log_ratio  # Estimates KL(mu, pi): unbiased, and never negative.
    figures |= {"ratio_mean": ratio, "_change_squared": (ratio - 1).square()}
    return figures | {"kl": kl, "entropy": entropy}


def with_own(metrics: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """With those of the objective."""
    for name in metrics.keys() & own.keys():
        raise UserError(f"The objective's metric '{name}' needs another name: that one is taken.")
    return metrics | own


def over(metrics: Mapping[str, Tensor], counted: Tensor) -> dict[str, Tensor]:
    """Each metric that has a value for every sample, as its mean where `counted` is 1."""
    means = dict(metrics)
    for name, values in metrics.items():
        if isinstance(values, Tensor) and values.shape in (counted.shape, (counted.numel(),)):
            values = torch.where(counted > 0.5, values.detach().float().view_as(counted), 0)
            means[name] = values.sum() / counted.sum().clamp(min=1)
    return means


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
