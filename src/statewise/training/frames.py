"""Keeps each distinct frame of replay's images once, however many observations it is part of."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statewise.networks.spaces import Layout

SWEEP_AFTER = 1.1  # Unused frames are dropped when there are this many times more than last time.


class Frames:
    """Turns rows of bytes into rows of ids, with one for each frame of a stack or other array."""

    def __init__(self, layout: Layout) -> None:
        sizes = [
            size // leaf.frames
            for leaf, size in zip(layout.row, layout.stored_sizes, strict=True)
            for _ in range(leaf.frames)
        ]
        self.places = list(pairwise([0, *accumulate(sizes)]))
        self._frames: dict[int, bytes] = {}
        self._ids: dict[bytes, int] = {}
        self._next_id = self._swept = 0

    def __len__(self) -> int:
        return len(self._frames)

    def store(self, rows: Tensor) -> Tensor:
        """[..., bytes] -> [..., frames]"""
        array, ids = rows.cpu().numpy(), []
        for index in np.ndindex(array.shape[:-1]):
            row = array[index]
            for start, end in self.places:
                frame = row[start:end].tobytes()
                if frame not in self._ids:
                    self._keep(self._next_id, frame)
                ids.append(self._ids[frame])
        return torch.tensor(ids, device=rows.device).view(*rows.shape[:-1], len(self.places))

    def _keep(self, number: int, frame: bytes) -> None:
        self._frames[number], self._ids[frame] = frame, number
        self._next_id = max(self._next_id, number + 1)

    def load(self, ids: Tensor) -> Tensor:
        """[..., frames] -> [..., bytes]"""
        return self._joined(ids.flatten().tolist()).view(*ids.shape[:-1], -1)

    def _joined(self, ids: Sequence[int]) -> Tensor:
        joined = bytearray().join([self._frames[number] for number in ids])
        return torch.from_numpy(np.frombuffer(joined, np.uint8))

    def sweep(self, in_use: Sequence[Tensor]) -> None:
        """Now and then, drop the frames that none of these ids name."""
        if len(self) > SWEEP_AFTER * self._swept:
            self._frames = {number: self._frames[number] for number in _distinct(in_use)}
            self._ids = {frame: number for number, frame in self._frames.items()}
            self._swept = len(self)

    def save(self, in_use: Sequence[Tensor]) -> dict[str, Tensor]:
        """The frames that these ids name."""
        ids = _distinct(in_use)
        sizes = [len(self._frames[number]) for number in ids]
        return {"ids": torch.tensor(ids), "sizes": torch.tensor(sizes), "bytes": self._joined(ids)}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Add what `save` gave."""
        data, ends = saved["bytes"].numpy(), pairwise([0, *accumulate(saved["sizes"].tolist())])
        for number, (start, end) in zip(saved["ids"].tolist(), ends, strict=True):
            self._keep(number, data[start:end].tobytes())


def _distinct(ids: Sequence[Tensor]) -> list[int]:
    return np.unique(np.concatenate([x.cpu().numpy() for x in ids], axis=None)).tolist()
