"""How a Gymnasium environment departs from a well-behaved one. `detection.py` finds out."""

from dataclasses import asdict, dataclass, field
from typing import Any

SEED_BITS = 32


@dataclass(frozen=True)
class Traits:
    """The defaults are those of an environment that needs no special care."""

    # The global generators that it draws from, by their names in `generators.GENERATORS`.
    generators: list[str] = field(default_factory=list)
    samples_spaces: bool = False  # It calls `sample` on its spaces, which `reset` does not seed.
    seed_bits: int = SEED_BITS  # It takes seeds below 2 ** seed_bits.
    own_process: bool = False  # Its copies would disturb each other in one process.
    repeats: bool = True  # The same seed and actions give the same episode, whatever came before.
    masks: bool = False  # Its observations come with action masks, as `masks.Masked`.
    # The checks met no mask, and one that came now would be missed.
    watches_for_masks: bool = field(default=False, compare=False)
    loses_last_mask: bool = False  # The mask at a time limit cannot be asked for.
    stacks_frames: bool = False  # Consecutive observations have all but one frame in common.
    time_limit: int | None = field(default=None, compare=False)  # Of an episode, if it is known.
    step_seconds: float = field(default=0.0, compare=False)  # It decides only where copies run.

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Traits":
        return cls(**data)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)
