"""One run's copies of a Gymnasium environment, stepped one by one on the CPU.

Each episode has its own seed. That seed and the actions since are enough to restore it, so
nothing is pickled.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from statewise.envs.masks import LATE_MASK
from statewise.envs.remote import RemoteSimulator, SimulatorProcess, homes_of
from statewise.envs.simulator import LocalSimulator, Simulator, as_number, numbers_in
from statewise.envs.simulators import Simulators, fault
from statewise.envs.snapshot import Snapshot, differences
from statewise.envs.traits import Traits
from statewise.errors import EnvError, describe, system_fault
from statewise.networks.actions import split_rows
from statewise.networks.leaves import nested
from statewise.networks.spaces import MASK, Layout
from statewise.spec import Env

SEEDS = 2**31  # Training episodes have seeds below this, and evaluation episodes from it up.


@dataclass(slots=True)
class _Copy:
    index: int
    simulator: Simulator
    observation: np.ndarray  # Its rows of the vector environment's arrays.
    next_observation: np.ndarray
    seed: int = 0
    actions: list[Any] = field(default_factory=list)  # Since its episode began.
    state_when_new: Snapshot | None = None  # As its first evaluation episode began.


class GymVectorEnv(Simulators):
    """A copy whose episode ends starts the next one in the same step.

    `seed` is the run's: every copy's constructor finds the global generators seeded with it, so
    that a task which is drawn there is the same in all of them. Slow copies step side by side on
    up to `cores`, with the same results.
    """

    def __init__(
        self,
        settings: Env,
        layout: Layout,
        copies: int,
        traits: Traits | None = None,
        seed: int = 0,
        cores: int = 1,
    ) -> None:
        super().__init__(settings, layout, copies)
        self.traits, self._seed = traits or Traits(), seed
        first = layout.action.leaves[0]
        self._action_is_nested = layout.action.is_nested
        self._action_shape = first.shape
        self._action_is_int = bool(first.counts) and not first.shape
        self._running: list[_Copy] = []
        self._idles = False  # Whether a copy stops after its training episode.
        self._copies: list[_Copy] = []
        self._processes: list[SimulatorProcess] = []
        self._homes = homes_of(self.traits, copies, cores)
        try:
            for _ in set(self._homes) - {None}:
                self._processes.append(SimulatorProcess(settings, self.traits, seed))
            self._side_by_side = cores > 1 and len(set(self._homes)) > 1
            for index in range(copies):
                rows = self.observation[index], self.next_observation[index]
                self._copies.append(_Copy(index, self._make_simulator(index), *rows))
        except BaseException:
            self.close()
            raise

    def _make_simulator(self, index: int) -> Simulator:
        if (home := self._homes[index]) is not None:
            return RemoteSimulator(self._processes[home], index)
        return LocalSimulator(self.settings, self.traits, self._seed)

    def start(self, rng: np.random.Generator) -> None:
        self._rng, self._running = rng, list(self._copies)
        for copy in self._copies:
            self._reset(copy, int(rng.integers(SEEDS)))

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        self._rng, self._running, self._idles = rng, list(self._copies), True
        seeds = rng.integers(SEEDS, size=self.copies // size).repeat(size).tolist()
        for copy, seed in zip(self._copies, seeds, strict=True):
            self._reset(copy, seed)

    def start_evaluation(self, seed: int, episodes: range) -> None:
        """A copy idles after its episode, as does any that is left over."""
        self._rng, self._steps, self._running = None, 0, self._copies[: len(episodes)]
        for copy, episode in zip(self._running, episodes, strict=False):
            own = SEEDS + int(np.random.default_rng([seed, episode]).integers(SEEDS))
            if episodes.start == 0:
                self._reset_as_new(copy, own)
            else:
                self._reset(copy, own)

    def _reset_as_new(self, copy: _Copy, seed: int) -> None:
        """A simulator can be slow to make, so it is replaced only if it may remember something."""
        if copy.state_when_new is not None:
            if self.traits.repeats:
                self._reset(copy, seed)
                if copy.simulator.state() == copy.state_when_new:
                    return
            _close(copy.simulator)
            if self.traits.own_process:
                self._processes[copy.index].close()
                self._processes[copy.index] = SimulatorProcess(
                    self.settings, self.traits, self._seed
                )
            copy.simulator = self._make_simulator(copy.index)
        self._reset(copy, seed)
        copy.state_when_new = copy.simulator.state()

    def _reset(self, copy: _Copy, seed: int) -> None:
        copy.seed, copy.actions = seed, []
        try:
            self._write(copy.observation, copy.simulator.reset(seed))
            if not np.isfinite(copy.observation).all():
                raise EnvError("The environment's observation was a NaN or an infinity")
        except (Exception, SystemExit) as error:
            raise fault(error, f"in reset, after step {self._steps:,}") from error

    def step(self) -> None:
        self._begin_step()
        records, actions = self.action.tolist(), self._actions(self.action)
        rewards, write, ended = [0.0] * self.copies, self._write, []
        watches_for_masks = self.traits.watches_for_masks
        if self._side_by_side:
            self._begin_steps(actions)
        try:
            for copy in self._running:
                index = copy.index
                observation, reward, terminated, truncated, info = copy.simulator.step(
                    actions[index]
                )
                write(copy.next_observation, observation)
                if watches_for_masks and isinstance(info, dict) and MASK in info:
                    raise EnvError(LATE_MASK)
                rewards[index] = reward if isinstance(reward, float) else as_number(reward)
                copy.actions.append(records[index])
                if terminated or truncated:
                    ended.append((copy, bool(terminated), bool(truncated)))
                    self._record_episode(copy, info)
        except (Exception, SystemExit) as error:
            raise fault(error, self._this_step()) from error
        self.reward[:] = rewards
        self._check_finite()
        self.observation[...] = self.next_observation
        self.terminated.fill(0)
        self.truncated.fill(0)
        if len(self._running) < self.copies:
            self.terminated.fill(1)
            self.terminated[[copy.index for copy in self._running]] = 0
        for copy, terminated, truncated in ended:
            self.terminated[copy.index], self.truncated[copy.index] = terminated, truncated
            if self._rng is None or self._idles:
                self._running = [other for other in self._running if other is not copy]
            else:
                self._reset(copy, int(self._rng.integers(SEEDS)))

    def _actions(self, rows: np.ndarray) -> Any:
        """For each row, an action as the space has it: an int for a Discrete, or else an array."""
        if not self._action_is_nested:
            shaped = rows.reshape(len(rows), *self._action_shape)
            return shaped.tolist() if self._action_is_int else shaped.copy()
        leaves, batches = self.layout.action.leaves, []
        for leaf, x in zip(leaves, split_rows(self.layout.action, torch.tensor(rows)), strict=True):
            batches.append(x.tolist() if leaf.counts and not leaf.shape else x.numpy())
        return [nested(leaves, parts) for parts in zip(*batches, strict=True)]

    def _begin_steps(self, actions: Any) -> None:
        for number, process in enumerate(self._processes):
            own = [copy.index for copy in self._running if self._homes[copy.index] == number]
            if own:
                process.begin_steps([(index, actions[index]) for index in own])

    def _record_episode(self, copy: _Copy, info: Any) -> None:
        self._infos.append(numbers_in(info))
        if self.settings.wrappers:
            self._unshaped_returns.append(copy.simulator.unshaped_return())

    def unfinished_unshaped_returns(self) -> list[float]:
        return [copy.simulator.unshaped_return() for copy in self._running]

    def save(self) -> dict[str, Any]:
        size = self.layout.action.size
        return {
            "steps": self._steps,
            "seeds": [copy.seed for copy in self._copies],
            "actions": [
                np.array(copy.actions, self.action.dtype).reshape(-1, size) for copy in self._copies
            ],
            "states": [copy.simulator.state() for copy in self._copies],
        }

    def restore(self, saved: dict[str, Any], observation: np.ndarray) -> list[int]:
        """Replay the saved episodes. A copy that does not arrive at `observation` begins anew."""
        assert self._rng is not None, "restore comes after start"
        expected = np.array(observation)  # It may be our own array.
        self._steps = int(saved["steps"])
        restarted, forgotten = [], []
        for copy in self._copies:
            self._reset(copy, int(saved["seeds"][copy.index]))
            lasted = self._replay(copy, np.asarray(saved["actions"][copy.index]))
            if not (lasted and np.array_equal(copy.observation, expected[copy.index])):
                self._reset(copy, int(self._rng.integers(SEEDS)))
                restarted.append(copy.index)
            elif "states" in saved:  # Format 1 has none.
                forgotten += differences(saved["states"][copy.index], copy.simulator.state())
        if restarted:
            self.notes.append(
                "The resume was not exact: the environment did not repeat itself, "
                "so its episodes restarted."
            )
        elif forgotten or not self.traits.repeats:
            names = f" ({', '.join(sorted(set(forgotten))[:3])})" if forgotten else ""
            self.notes.append(
                "The resume may not be exact: the environment keeps state between "
                f"episodes{names}, and that state began afresh."
            )
        return restarted

    def _replay(self, copy: _Copy, rows: np.ndarray) -> bool:
        """Step through an episode's actions again. False if it does not last as it did."""
        rows = rows.astype(self.action.dtype)
        copy.actions = rows.tolist()
        try:
            for action in self._actions(rows):
                observation, _, terminated, truncated, _ = copy.simulator.step(action)
                self._write(copy.observation, observation)
                if terminated or truncated:
                    return False
        except (Exception, SystemExit) as error:
            if system_fault(error):
                raise
            return False  # An environment that is really broken fails again in training.
        return True

    def close(self) -> None:
        copies, self._copies, self._running = self._copies, [], []
        for copy in copies:
            _close(copy.simulator)
        while self._processes:
            self._processes.pop().close()


def _close(simulator: Simulator) -> None:
    """What it has played is good, so a fault here is no reason to fail a run."""
    try:
        simulator.close()
    except (Exception, SystemExit) as error:
        warnings.warn(f"The environment raised {describe(error)} in close.", stacklevel=1)
