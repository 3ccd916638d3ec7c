"""An environment's spaces, as the networks see them."""

from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any

from gymnasium import Space

from statewise.errors import UserError
from statewise.networks.leaves import Leaf, leaves_of

MAX_FEATURES = 20_000
MAX_IMAGE_FEATURES = 1_000_000
MASK = "action_mask"


@dataclass(frozen=True)
class Actions:
    """A policy's action is one row: all the space's choices, and then all its real numbers."""

    leaves: list[Leaf]

    @property
    def is_nested(self) -> bool:
        return bool(self.leaves[0].path)

    @property
    def counts(self) -> list[int]:
        return [count for leaf in self.leaves for count in leaf.counts]

    @property
    def reals(self) -> int:
        return sum(leaf.size for leaf in self.leaves if not leaf.counts)

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def features(self) -> int:
        return sum(leaf.features for leaf in self.leaves)

    @property
    def dtype(self) -> str:
        """That of a row for the environment. float64 holds the numbers of any leaf."""
        return "float64" if self.is_nested else self.leaves[0].dtype

    @property
    def places(self) -> list[slice]:
        """Where each leaf lies in a row."""
        in_order = sorted(range(len(self.leaves)), key=lambda i: not self.leaves[i].counts)
        ends = dict(zip(in_order, accumulate(self.leaves[i].size for i in in_order), strict=True))
        return [slice(ends[i] - leaf.size, ends[i]) for i, leaf in enumerate(self.leaves)]


@dataclass(frozen=True)
class Layout:
    """A step's observation is one row of features. With `masked`, the action mask follows them.

    If the row has an image of bytes, it is stored as bytes, with four for each other feature.
    """

    observation: list[Leaf]
    action: Actions
    masked: bool = False

    @classmethod
    def of(cls, observation_space: Space, action_space: Space) -> "Layout":
        observation = list(leaves_of(observation_space, "observation"))
        layout = cls(observation, Actions(list(leaves_of(action_space, "action"))))
        _check_size("action", layout.action.features, MAX_FEATURES)
        _check_size("observation", layout.features, MAX_IMAGE_FEATURES)
        return layout

    def seen_by(self, network: str) -> "Layout":
        """With the images that a run with this `network` finds in it."""

        def is_image(leaf: Leaf) -> bool:
            if network == "cnn":
                return leaf.can_be_image
            return network != "mlp" and leaf.looks_like_image

        leaves = [replace(leaf, image=is_image(leaf)) for leaf in self.observation]
        if network == "cnn" and not any(leaf.image for leaf in leaves):
            raise UserError(
                "network=cnn needs an observation with an array of 2 to 4 axes, and this one's "
                f"shapes are {', '.join(str(tuple(leaf.shape)) for leaf in leaves)}."
            )
        if others := sum(leaf.features for leaf in leaves if not leaf.image):
            _check_size("observation", others, MAX_FEATURES)
        return replace(self, observation=leaves)

    def as_floats(self) -> "Layout":
        """With no images, and so no bytes."""
        return replace(self, observation=[replace(x, image=False) for x in self.observation])

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Layout":
        actions = Actions([Leaf(**leaf) for leaf in data["action"]["leaves"]])
        return cls([Leaf(**leaf) for leaf in data["observation"]], actions, data["masked"])

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def features(self) -> int:
        """Those of the observation, without the mask."""
        return sum(leaf.features for leaf in self.observation)

    @property
    def row(self) -> list[Leaf]:
        """The observation's leaves, and then any mask."""
        if not self.masked:
            return self.observation
        return [*self.observation, Leaf([MASK], [sum(self.action.counts)], "bool")]

    @property
    def row_features(self) -> int:
        return sum(leaf.features for leaf in self.row)

    @property
    def pixels(self) -> int:
        """The features of its images."""
        return sum(leaf.size for leaf in self.observation if leaf.image)

    @property
    def has_images(self) -> bool:
        return self.pixels > 0

    @property
    def is_bytes(self) -> bool:
        return any(leaf.is_bytes for leaf in self.observation)

    @property
    def stored_sizes(self) -> list[int]:
        """The length of each of `row` as a simulator's observation is stored."""
        if not self.is_bytes:
            return [leaf.features for leaf in self.row]
        return [leaf.size if leaf.is_bytes else 4 * leaf.features for leaf in self.row]

    def fits(self, other: "Layout") -> bool:
        """Whether a policy for one suits the other. The bounds of an observation do not matter."""

        def outline(layout: Layout) -> list[Any]:
            return [(x.path, x.shape, x.counts, x.counts and x.low) for x in layout.observation]

        return self.action == other.action and outline(self) == outline(other)


def _check_size(name: str, size: int, most: int) -> None:
    if not 0 < size <= most:
        raise UserError(
            f"The {name} space has {size:,} features; 1 to {MAX_FEATURES:,} are supported"
            + (f", or {MAX_IMAGE_FEATURES:,} in images." if name == "observation" else ".")
        )
