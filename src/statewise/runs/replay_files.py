"""Replayed transitions on disk. Each is written once, so a checkpoint costs only what is new.

A checkpoint lists the pieces that hold its transitions, as [file name, first row, end].
"""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from statewise.runs.checkpoint import REPLAY, load_tensors, save_tensors
from statewise.training.replay import TransitionReplay

SMALLEST, LARGEST = 2**20, 2**25  # Bytes. A smaller piece is written again with the rows after it.

Pieces = list[list[Any]]


def save_pieces(folder: Path, replay: TransitionReplay, earlier: Pieces) -> Pieces:
    """Write what the `earlier` pieces lack. Returns all those that are needed now."""
    oldest = replay.added - replay.held
    pieces = [[name, first, end] for name, first, end in earlier if end > oldest]
    if pieces and (pieces[-1][2] - pieces[-1][1]) * replay.row_bytes < SMALLEST:
        pieces.pop()
    (folder / REPLAY).mkdir(exist_ok=True)
    rows = max(LARGEST // replay.row_bytes, 1)
    for first in range(pieces[-1][2] if pieces else oldest, replay.added, rows):
        # With a name of its own, it cannot replace a piece that another checkpoint lists.
        name, end = f"{first}-{secrets.token_hex(4)}.pt", min(first + rows, replay.added)
        save_tensors(folder / REPLAY / name, replay.piece(first, end))
        pieces.append([name, first, end])
    return pieces


def load_pieces(folder: Path, replay: TransitionReplay, pieces: Pieces) -> None:
    for name, _, _ in pieces:
        replay.put(load_tensors(folder / REPLAY / name))


def delete_other_pieces(folder: Path, needed: Sequence[list[Any]]) -> None:
    """Unless a checkpoint has been set aside, which may need any of them."""
    if not any(folder.glob("checkpoint*.unused-*.pt")):
        names = {name for name, _, _ in needed}
        for file in (folder / REPLAY).glob("*.pt"):
            if file.name not in names:
                file.unlink()
