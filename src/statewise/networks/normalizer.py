"""Running means and variances, for each member."""

from statewise.backends.base import Array, Backend

LIMIT = 10.0


def normalized(values: Array, mean: Array, scale: Array) -> Array:
    return ((values - mean) * scale).clip(-LIMIT, LIMIT)


class Normalizer:
    """Statistics [members, 1, features] of everything passed to `update`. Off, it does nothing."""

    def __init__(self, backend: Backend, members: int, features: int, on: bool) -> None:
        self.on = on
        self.count = backend.zeros(members, 1, 1)
        self.mean = backend.zeros(members, 1, features)
        self.variance, self.scale = self.mean + 1, self.mean + 1

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("count", "mean", "variance", "scale")}

    def __call__(self, values: Array) -> Array:
        return normalized(values, self.mean, self.scale) if self.on else values

    def center_on(self, values: Array) -> None:
        """A first guess of the mean, so that distant observations are not all clipped alike."""
        if self.on:
            self.mean[...] = values.mean(1)[:, None]

    def update(self, values: Array) -> None:
        """Merge in [members, samples, features]."""
        if not self.on:
            return
        samples = values.shape[1]
        self.count += samples
        share = samples / self.count
        offsets = values - self.mean
        shift = offsets.mean(1)[:, None]
        variance = ((offsets - shift) ** 2).mean(1)[:, None]
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        self.scale[...] = (self.variance + 1e-8) ** -0.5
