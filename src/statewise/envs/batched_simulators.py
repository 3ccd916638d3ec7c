"""A run's copies in a vectorised simulator, in any of its autoreset modes."""

from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from statewise.envs.batched import EVALUATION_SEEDS, SEEDS, Batched, info_of
from statewise.envs.masks import LATE_MASK, MaskReader
from statewise.envs.simulator import numbers_in
from statewise.envs.simulators import Simulators, fault
from statewise.envs.traits import Traits
from statewise.errors import EnvError
from statewise.generators import OwnGenerators
from statewise.networks.actions import split_rows
from statewise.networks.leaves import nested
from statewise.networks.spaces import MASK, Layout
from statewise.spec import Env

ENVPOOLS_OWN = ("env_id", "elapsed_step", "reward", "terminated")  # Keys of its info.


class BatchedSimulators(Simulators):
    """In next-step mode, the dummy step after an episode's end is reported as cut short at once.

    The simulator is made again for each seed, so no evaluation remembers an earlier one.
    """

    def __init__(
        self,
        settings: Env,
        layout: Layout,
        copies: int,
        traits: Traits,
        seed: int = 0,
        cores: int = 1,
    ) -> None:
        super().__init__(settings, layout, copies)
        self._watches_for_masks = traits.watches_for_masks
        self._seed, self._cores = seed, cores
        self._batched: Batched | None = None
        self._masks = MaskReader(layout.action)
        leaf, *others = layout.row
        is_plain = not (others or leaf.path or leaf.counts)
        self._plain = ((copies, *leaf.shape), np.dtype(leaf.dtype)) if is_plain else None
        self._ended = np.zeros(copies, bool)
        self._counted = np.ones(copies, bool)  # Those whose episodes are reported.
        self._earned = np.zeros(copies)
        self._dummies: list[np.ndarray] = []

    def start(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._begin(int(rng.integers(SEEDS)))

    def start_evaluation(self, seed: int, episodes: range) -> None:
        self._steps, self._counted = 0, np.arange(self.copies) < len(episodes)
        rng = np.random.default_rng([seed, episodes.start])
        self._begin(EVALUATION_SEEDS + int(rng.integers(SEEDS)))

    def _begin(self, seed: int) -> None:
        self.close()
        with OwnGenerators(self._seed):
            self._batched = Batched(self.settings, self.copies, seed, self._cores)
        self.has_dummy_steps = self._batched.mode == AutoresetMode.NEXT_STEP
        self._ended[:], self._earned[:], self._dummies = False, 0, []
        try:
            with OwnGenerators(seed):
                self._write_all(self.observation, *self._batched.reset())
        except (Exception, SystemExit) as error:
            raise fault(error, "in reset") from error

    def step(self) -> None:
        self._begin_step()
        try:
            self._step()
        except (Exception, SystemExit) as error:
            raise fault(error, self._this_step()) from error
        self._check_finite()

    def _step(self) -> None:
        assert self._batched
        batched, actions = self._batched, self.layout.action
        batches = [x.numpy().copy() for x in split_rows(actions, torch.from_numpy(self.action))]
        seen, reward, terminated, truncated, info = batched.envs.step(
            nested(actions.leaves, batches)
        )
        if self._watches_for_masks and MASK in info:
            raise EnvError(LATE_MASK)
        self.reward[:], self.terminated[:], self.truncated[:] = reward, terminated, truncated
        dummy, self._ended = self._ended, (self.terminated + self.truncated) > 0
        self._earned += batched.unshaped_reward
        ends = np.flatnonzero(self._ended).tolist()

        self._write_all(self.next_observation, seen, info, batched.mode != AutoresetMode.SAME_STEP)
        self.observation[...] = self.next_observation
        for index in ends:
            last = info_of(info, index)
            if batched.mode == AutoresetMode.SAME_STEP:
                if "final_obs" not in last:
                    raise EnvError("The environment resets in the same step, and gave no final_obs")
                final, last = last["final_obs"], last.get("final_info", {})
                self._write_one(self.next_observation, index, final, last, at_end=True)
            self._record_episode(index, last)
        if batched.mode == AutoresetMode.DISABLED and ends:
            self._reset_some(ends)
        if self.has_dummy_steps:
            self._mark_dummies(dummy)

    def _reset_some(self, ends: list[int]) -> None:
        assert self._batched
        rows = self.observation.copy()
        self._write_all(rows, *self._batched.envs.reset(options={"reset_mask": self._ended.copy()}))
        self.observation[ends] = rows[ends]

    def _mark_dummies(self, dummy: np.ndarray) -> None:
        assert self._batched
        if (dummy & (self._ended | (self._batched.unshaped_reward != 0))).any():
            raise EnvError(
                "The environment says that it resets in the step after an episode's end, and that "
                "step paid a reward or ended an episode. Check its metadata['autoreset_mode']"
            )
        self.truncated[dummy] = 1
        if self._rng is not None:
            self._dummies.append(dummy)

    def _write_all(self, rows: np.ndarray, seen: Any, info: Any, at_end: bool = False) -> None:
        """`at_end` says that these are the last observations of any episodes that have ended."""
        assert self._batched
        if isinstance(seen, np.ndarray) and (seen.shape, seen.dtype) == self._plain:
            rows[...] = seen.reshape(rows.shape)
            return
        masked = self.layout.masked
        infos = self._batched.infos(info, with_masks=True) if masked else [{}] * self.copies
        for index, observation in enumerate(self._batched.observations(seen)):
            self._write_one(rows, index, observation, infos[index], at_end)

    def _write_one(self, rows: np.ndarray, index: int, seen: Any, info: Any, at_end: bool) -> None:
        if self.layout.masked:
            flags = (self.terminated[index], self.truncated[index]) if at_end else ()
            seen = self._masks.read(seen, info, *flags)
        self._write(rows[index], seen)

    def _record_episode(self, index: int, info: Any) -> None:
        if self._counted[index]:
            ours = ENVPOOLS_OWN if self.settings.vector == "envpool" else ()
            self._infos.append({k: x for k, x in numbers_in(info).items() if k not in ours})
            self._unshaped_returns.append(float(self._earned[index]))
        self._earned[index] = 0
        if self._rng is None:
            self._counted[index] = False

    def take_dummies(self) -> np.ndarray:
        dummies, self._dummies = self._dummies, []
        return np.array(dummies)

    def unfinished_unshaped_returns(self) -> list[float]:
        return self._earned[self._counted].tolist()

    def save(self) -> dict[str, Any]:
        return {"steps": self._steps, "actions": []}

    def restore(self, saved: dict[str, Any], observation: np.ndarray) -> list[int]:
        assert self._rng is not None, "restore comes after start"
        self._steps = int(saved["steps"])
        self.start(self._rng)
        self.notes.append(
            "The resume was not exact: a vectorised simulator's state cannot be saved, so its "
            "episodes restarted."
        )
        return list(range(self.copies))

    def close(self) -> None:
        batched, self._batched = self._batched, None
        if batched:
            batched.envs.close()
