"""Replay: a ring of a run's latest trajectories, or of its latest transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Batch
from statewise.algorithms.batch import OBSERVATIONS
from statewise.networks.spaces import Layout
from statewise.spec import Spec
from statewise.training.frames import Frames


class Ring:
    """Rows of named fields. Row n, counted from the first that was ever added, is at n % size."""

    def __init__(self, size: int, layout: Layout, device: str) -> None:
        self.size, self.layout, self.device = size, layout, device
        self.stored: dict[str, Tensor] = {}
        self.frames: Frames | None = None  # If there are, observations are stored as their ids.
        self.added = 0

    @property
    def held(self) -> int:
        return min(self.added, self.size)

    def _append(self, rows: Mapping[str, Tensor]) -> None:
        """In place of the oldest."""
        rows = {name: field[: self.size] for name, field in rows.items()}
        if rows["observation"].dtype == torch.uint8:
            self.frames = self.frames or Frames(self.layout)
            rows |= {name: self.frames.store(rows[name]) for name in OBSERVATIONS}
        self._write(self.added, rows)
        self.added += len(rows["reward"])
        if self.frames:
            self.frames.sweep([self.stored[name][: self.held] for name in OBSERVATIONS])

    def _write(self, first: int, rows: Mapping[str, Tensor]) -> None:
        count, start = len(rows["reward"]), first % self.size
        before_the_end = min(count, self.size - start)
        for name, field in rows.items():
            if name not in self.stored:  # Its pages take no memory until they are written.
                self.stored[name] = field.new_empty(self.size, *field.shape[1:], device=self.device)
            self.stored[name][start : start + before_the_end] = field[:before_the_end]
            if before_the_end < count:
                self.stored[name][: count - before_the_end] = field[before_the_end:]

    def _read(self, name: str, places: Tensor) -> Tensor:
        field = self.stored[name].index_select(0, places)
        return self.frames.load(field) if self.frames and name in OBSERVATIONS else field

    def _saved(self, rows: dict[str, Tensor]) -> dict[str, Any]:
        if not self.frames:
            return {"stored": rows}
        return {"stored": rows, "frames": self.frames.save([rows[x] for x in OBSERVATIONS])}

    def _restore_rows(self, first: int, saved: Mapping[str, Any]) -> None:
        self._write(first, saved["stored"])
        if "frames" in saved:
            self.frames = self.frames or Frames(self.layout)
            self.frames.restore(saved["frames"])


class TrajectoryReplay(Ring):
    def __init__(self, spec: Spec, layout: Layout) -> None:
        super().__init__(spec.replay.size if spec.replay.sample else 0, layout, spec.device)
        self.sample = spec.replay.sample

    def add(self, fresh: Batch) -> None:
        if self.size:
            self._append(vars(fresh))

    def draw(self, rng: np.random.Generator) -> Batch:
        places = rng.choice(self.held, self.sample, self.held < self.sample)
        on_device = torch.from_numpy(places).to(self.device)
        return Batch(**{name: self._read(name, on_device) for name in self.stored})

    def save(self) -> dict[str, Any]:
        # Saving a slice would save all of its storage.
        full = self.held == self.size
        held = {name: x if full else x[: self.held].clone() for name, x in self.stored.items()}
        return {"added": self.added} | self._saved(held)

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.added = saved["added"]
        if self.held:
            self._restore_rows(0, saved)


class TransitionReplay(Ring):
    """A row is one step of one copy, and that copy's next step is `copies` rows further on.

    `save` leaves the rows out. They are saved once each, in pieces: see runs/replay_files.py.
    """

    def __init__(self, spec: Spec, layout: Layout) -> None:
        super().__init__(spec.replay.size, layout, spec.device)
        self.copies, self.n_step = spec.rollout.envs, spec.replay.n_step

    def add(self, fresh: Batch) -> None:
        fields = vars(fresh) | {"next_observation": fresh.after_each_step(lambda seen: seen)}
        del fields["truncated"]
        self._append({name: x.transpose(0, 1).flatten(0, 1) for name, x in fields.items()})

    def draw(self, rng: np.random.Generator, count: int, gamma: Tensor) -> dict[str, Tensor]:
        """Transitions of up to `n_step` steps. `discount` is for the value of what follows."""
        numbers = torch.from_numpy(rng.integers(self.added - self.held, self.added, count))
        numbers = numbers.to(self.device)
        first = last = numbers % self.size
        reward, discount = self._read("reward", first), gamma
        goes_on = torch.ones_like(numbers, dtype=torch.bool)
        for _ in range(1, self.n_step):
            numbers = numbers + self.copies
            goes_on &= numbers < self.added
            later = torch.where(goes_on, numbers % self.size, last)
            goes_on &= self._continues(last, later)
            reward = reward + goes_on * discount * self._read("reward", later)
            discount = torch.where(goes_on, discount * gamma, discount)
            last = torch.where(goes_on, later, last)
        at_last = ("next_observation", "terminated")
        names = [name for name in self.stored if name != "reward"]
        drawn = {name: self._read(name, last if name in at_last else first) for name in names}
        return drawn | {"reward": reward, "discount": discount * (1 - drawn["terminated"])}

    def _continues(self, earlier: Tensor, later: Tensor) -> Tensor:
        """Not after an episode's end, nor where a simulator restarted or steps were left out."""
        timestep, seen, reached = (self.stored[x] for x in ("timestep", *OBSERVATIONS))
        is_next = timestep[later] == timestep[earlier] + 1
        return is_next & (seen[later] == reached[earlier]).all(-1)

    def save(self) -> dict[str, Any]:
        return {"added": self.added}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.added = saved["added"]

    @property
    def row_bytes(self) -> int:
        """About what a row adds to a piece."""
        own = sum(field[0].nbytes for field in self.stored.values())
        return own + (sum(self.layout.stored_sizes) if self.frames else 0)

    def piece(self, first: int, end: int) -> dict[str, Any]:
        places = torch.arange(first, end, device=self.device) % self.size
        return {"first": first} | self._saved({k: x[places] for k, x in self.stored.items()})

    def put(self, piece: Mapping[str, Any]) -> None:
        """Restore a piece, after all earlier ones."""
        self._restore_rows(piece["first"], piece)
