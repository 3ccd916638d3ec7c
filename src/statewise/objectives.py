"""Policy objectives: (log pi, log mu, advantage, settings) -> a loss for each sample.

pi is the current policy, mu the one that acted, and ratio = pi / mu. Numeric settings arrive as
tensors. An objective gets more, such as `kl` or `state`, by naming it: see components.py.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from statewise.errors import UserError, nearest

CLASSIFIERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "log_ratio": lambda log_pi, log_mu: log_pi - log_mu,
    "ratio": lambda log_pi, log_mu: (log_pi - log_mu).exp() - 1,
    "root_ratio": lambda log_pi, log_mu: (0.5 * (log_pi - log_mu)).exp() - 1,
    "difference": lambda log_pi, log_mu: log_pi.exp() - log_mu.exp(),
}


def hinge(
    log_pi: Tensor,
    log_mu: Tensor,
    advantage: Tensor,
    margin: Tensor | float,
    classifier: str | Callable[[Tensor], Tensor] = "log_ratio",
    advantage_as: Literal["sign", "weight", "inside"] = "sign",
    skip: bool = True,
) -> Tensor:
    """The hinge family of Hu et al. With f the classifier and y = sign(A):

    sign:    max(0, margin - y f)          equation 19
    weight:  |A| max(0, margin - y f)      PPO-clip, when f = ratio - 1
    inside:  max(0, margin - A f)          equations 12 and 14

    Without `skip` the max is left out, so samples beyond the margin keep pushing.
    """
    if advantage_as not in (roles := ("sign", "weight", "inside")):
        raise UserError(f"loss.advantage_as={advantage_as}: {nearest(str(advantage_as), roles)}")
    if not isinstance(skip, bool):
        raise UserError("loss.skip should be true or false.")
    label = advantage if advantage_as == "inside" else advantage.sign()
    shortfall = margin - label * _classify(classifier, log_pi, log_mu)
    loss = shortfall.relu() if skip else shortfall
    return advantage.abs() * loss if advantage_as == "weight" else loss


def _classify(classifier: Any, log_pi: Tensor, log_mu: Tensor) -> Tensor:
    """A named classifier, or F(pi) - F(mu) for an increasing function F."""
    if callable(classifier):
        return classifier(log_pi.exp()) - classifier(log_mu.exp())
    if classifier not in CLASSIFIERS:
        raise UserError(f"loss.classifier={classifier}: {nearest(str(classifier), CLASSIFIERS)}")
    return CLASSIFIERS[classifier](log_pi, log_mu)


def dual_clip(
    log_pi: Tensor, log_mu: Tensor, advantage: Tensor, margin: Tensor, ceiling: Tensor
) -> Tensor:
    """PPO-clip, where a sample with A < 0 also stops pushing once its ratio is above `ceiling`.

    From Ye et al., Mastering Complex Control in MOBA Games with Deep Reinforcement Learning.
    """
    ratio = (log_pi - log_mu).exp()
    clipped = torch.minimum(ratio * advantage, ratio.clamp(1 - margin, 1 + margin) * advantage)
    return -torch.where(advantage < 0, torch.maximum(clipped, ceiling * advantage), clipped)


def kl_penalty(
    log_pi: Tensor,
    log_mu: Tensor,
    advantage: Tensor,
    kl: Tensor,
    progress: Tensor,
    state: Any,
    target_kl: Tensor,
) -> tuple[Tensor, dict[str, Tensor]]:
    """-A ratio + beta KL(mu, pi), from Schulman et al., Proximal Policy Optimization Algorithms.

    As a new generation begins, which `progress` shows, beta doubles if the one before ended with
    a KL over 1.5 times the target, and halves if that was under the target by the same factor.
    """
    factor = torch.where(state.kl > 1.5 * target_kl, 2, 1.0)
    factor = torch.where(state.kl < target_kl / 1.5, 0.5, factor)
    adapted = (state.beta * factor).clamp(1e-6, 1e6)  # From these, it can always come back.
    state.beta = torch.where(progress != state.progress, adapted, state.beta)
    state.kl, state.progress = kl.mean(), progress
    return -advantage * (log_pi - log_mu).exp() + state.beta * kl, {"beta": state.beta}


def impala(log_pi: Tensor, log_mu: Tensor, advantage: Tensor) -> Tensor:
    """-A ratio: Algorithm 2 of Hu et al., as printed."""
    return -advantage * (log_pi - log_mu).exp()


def impala_truncated(log_pi: Tensor, log_mu: Tensor, advantage: Tensor) -> Tensor:
    """-min(1, ratio) A log pi, with the weight held constant: IMPALA as published."""
    return -(log_pi - log_mu).detach().clamp(max=0).exp() * advantage * log_pi


def linear(log_pi: Tensor, log_mu: Tensor, advantage: Tensor) -> Tensor:
    """-A (pi - mu): the linear classifier of Hu et al., section 3.3."""
    return -advantage * CLASSIFIERS["difference"](log_pi, log_mu)


def spo(log_pi: Tensor, log_mu: Tensor, advantage: Tensor, margin: Tensor | float) -> Tensor:
    """-A ratio + |A| (ratio - 1)^2 / (2 margin): Simple Policy Optimization."""
    ratio = (log_pi - log_mu).exp()
    return -advantage * ratio + advantage.abs() * (ratio - 1).square() / (2 * margin)


def reinforce(log_pi: Tensor, log_mu: Tensor, advantage: Tensor) -> Tensor:
    """-A log pi. The trainer applies the state weights that make it a true gradient."""
    return -advantage * log_pi


def _clip(ratio: Tensor, advantage: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def clip(log_pi: Tensor, log_mu: Tensor, advantage: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """-min(ratio A, clip(ratio, 1 - low, 1 + high) A), as in GRPO, Dr. GRPO and DAPO."""
    return _clip((log_pi - log_mu).exp(), advantage, low, high)


def gspo(
    log_pi: Tensor, log_mu: Tensor, advantage: Tensor, episode: Any, low: Tensor, high: Tensor
) -> Tensor:
    """The clip on the geometric mean of an episode's ratios."""
    return _clip(episode.mean(log_pi - log_mu).exp(), advantage, low, high)


def rloo(
    log_pi: Tensor, log_mu: Tensor, advantage: Tensor, episode: Any, low: Tensor, high: Tensor
) -> Tensor:
    """The clip on the product of an episode's ratios. It stops at e^20, short of overflowing."""
    return _clip(episode.sum(log_pi - log_mu).clamp(max=20).exp(), advantage, low, high)


def cispo(log_pi: Tensor, log_mu: Tensor, advantage: Tensor, cap: Tensor) -> Tensor:
    """-min(ratio, cap) A log pi, with the weight held constant."""
    return -(log_pi - log_mu).detach().exp().clamp(max=cap) * advantage * log_pi


def sapo(
    log_pi: Tensor, log_mu: Tensor, advantage: Tensor, tau_positive: Tensor, tau_negative: Tensor
) -> Tensor:
    """-A (4 / tau) sigmoid(tau (ratio - 1)): a soft clip, with a tau for each sign of A."""
    tau = torch.where(advantage > 0, tau_positive, tau_negative)
    return -advantage * 4 / tau * torch.sigmoid(tau * (log_pi - log_mu).expm1())
