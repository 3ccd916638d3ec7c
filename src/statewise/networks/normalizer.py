"""Running means and variances."""

import torch
from torch import Tensor, nn

from statewise.networks.features import unpack
from statewise.networks.spaces import Layout

LIMIT = 10.0  # Deviations, at which a normalised value is clipped.
IMAGE_FEATURES = 2**20  # The statistics of images come from about this many in each update.
RESOLUTION = 1e-6  # As a share of the mean, a spread that float32's rounding alone can cause.


class Normalizer(nn.Module):
    """Standardises each feature by the statistics of all that `update` was given.

    It does nothing to features that are not `active`. The statistics are float64, in which the
    square of any float32 fits.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    active: Tensor

    def __init__(self, active: list[bool], epsilon: float) -> None:
        super().__init__()
        self.on, self.epsilon = any(active), epsilon
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(len(active), dtype=torch.float64))
        self.register_buffer("variance", torch.ones(len(active), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(len(active)))
        self.register_buffer("scale", torch.ones(len(active)))
        self.register_buffer("active", torch.tensor(active), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.shift) * self.scale).clamp(-LIMIT, LIMIT) if self.on else values

    def center_on(self, values: Tensor) -> None:
        """A first guess of the mean, so that distant observations are not all clipped alike."""
        if self.on and not self.count:
            self.mean.copy_(values.double().mean(0))
            self.shift.copy_(torch.where(self.active, self._moments()[0], 0))

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance that each feature is standardised by."""
        return self.mean, self.variance

    def update(self, values: Tensor, counted: Tensor | None = None) -> None:
        """Merge in [samples, features], or those of them at which `counted` [samples] is 1."""
        if not self.on:
            return
        count = len(values) if counted is None else counted.double().sum().clamp(min=1)

        def mean_of(terms: Tensor) -> Tensor:
            return terms.mean(0) if counted is None else (counted[:, None] * terms).sum(0) / count

        self.count += count
        share = count / self.count
        offsets = values.double() - self.mean
        moved = mean_of(offsets)
        variance = mean_of((offsets - moved).square())
        self.variance += share * (variance - self.variance + (1 - share) * moved.square())
        self.mean += share * moved
        mean, variance = self._moments()
        spread = variance + self.epsilon + (RESOLUTION * mean).square()
        self.shift.copy_(torch.where(self.active, mean, 0))
        self.scale.copy_(torch.where(self.active & (spread > 1e-70), spread.rsqrt(), 1))


class ImageNormalizer(Normalizer):
    """For rows with images. It unpacks them, and the pixels of a channel share their statistics."""

    def __init__(self, active: list[bool], epsilon: float, layout: Layout) -> None:
        super().__init__(active, epsilon)
        self.layout = layout

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(unpack(self.layout, values))

    def center_on(self, values: Tensor) -> None:
        super().center_on(unpack(self.layout, values))

    def update(self, values: Tensor, counted: Tensor | None = None) -> None:
        if self.on:
            every = max(len(values) * len(self.mean) // IMAGE_FEATURES, 1)
            counted = None if counted is None else counted[::every]
            super().update(unpack(self.layout, values[::every]), counted)

    def _moments(self) -> tuple[Tensor, Tensor]:
        leaves = self.layout.row
        means, variances = (list(x.split([x.features for x in leaves])) for x in super()._moments())
        for i, leaf in enumerate(leaves):
            if leaf.image:
                mean, variance = means[i].view(leaf.shape), variances[i].view(leaf.shape)
                pooled = mean.mean(leaf.side_axes, keepdim=True)
                variance = (variance + (mean - pooled).square()).mean(leaf.side_axes, keepdim=True)
                means[i], variances[i] = (
                    x.expand(leaf.shape).flatten() for x in (pooled, variance)
                )
        return torch.cat(means), torch.cat(variances)


def observation_normalizer(layout: Layout, active: list[bool], epsilon: float) -> Normalizer:
    if layout.has_images:
        return ImageNormalizer(active, epsilon, layout)
    return Normalizer(active, epsilon)
