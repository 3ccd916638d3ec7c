"""An objective of your own: one function here, and conf/loss/soft_hinge.yaml."""

from torch import Tensor
from torch.nn.functional import softplus


def soft_hinge(
    log_pi: Tensor, log_mu: Tensor, advantage: Tensor, margin: Tensor, softness: Tensor
) -> Tensor:
    """The weighted hinge with its corner rounded off. One loss for each sample, and no mean."""
    shortfall = margin - advantage.sign() * (log_pi - log_mu)
    return advantage.abs() * softness * softplus(shortfall / softness)
