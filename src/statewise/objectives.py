"""Policy objectives: (log pi, log mu, advantage, settings) -> a loss for each sample.

pi is the current policy, mu the one that acted, and ratio = pi / mu. Only log pi carries a
gradient. Numeric settings arrive as tensors that broadcast against the samples.
"""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

from statewise.errors import UserError, nearest
from statewise.plugins import locate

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
    classifier: str = "log_ratio",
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


def _classify(classifier: str, log_pi: Tensor, log_mu: Tensor) -> Tensor:
    """A named classifier, or F(pi) - F(mu) for the dotted path of an increasing function F."""
    if classifier in CLASSIFIERS:
        return CLASSIFIERS[classifier](log_pi, log_mu)
    if "." not in classifier:
        raise UserError(f"loss.classifier={classifier}: {nearest(classifier, CLASSIFIERS)}")
    increasing = locate(classifier, "loss.classifier")
    return increasing(log_pi.exp()) - increasing(log_mu.exp())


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
