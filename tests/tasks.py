"""Environments and modules with images, memory, masks, nested actions and batches."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from torch import nn

from statewise.envs.tensor import TensorEnv
from statewise.envs.token_tasks import TokenTask


class Spot(gymnasium.Env):
    """Pays for saying whether a bright spot is in the upper or the lower half."""

    def __init__(self, shape=(3, 8, 8), dtype="uint8", nested=False, continuous=False, lie=None):
        self.shape, self.nested, self.lie = tuple(shape), nested, lie
        self.bright = 255 if dtype == "uint8" else 1
        self.image = spaces.Box(0, self.bright, self.shape, np.dtype(dtype))
        others = {"level": spaces.Box(-1e9, 1e9, (2,)), "kind": spaces.Discrete(3)}
        self.observation_space = spaces.Dict(others, image=self.image) if nested else self.image
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def _observe(self):
        row, column = self.np_random.integers(8, size=2)
        self.upper = row < 4
        plane = np.zeros((8, 8))
        plane[row, column] = self.bright
        plane = plane[..., None] if self.shape[-1] != 8 else plane
        image = np.broadcast_to(plane, self.shape).astype(self.image.dtype)
        if self.lie:
            image = image / 300 if self.lie == "scale" else image.transpose()
        level = self.np_random.normal(size=2).astype(np.float32)
        return {"image": image, "level": level, "kind": int(column % 3)} if self.nested else image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        reward = float((np.sum(action) > 0) == self.upper)
        return self._observe(), reward, False, False, {}


class Watcher(nn.Module):
    """Keeps each channel's brightest pixel."""

    def __init__(self, observation_space, outputs):
        super().__init__()
        self.last = nn.Linear(observation_space.shape[-1], outputs)
        self.register_buffer("brightest", torch.zeros(observation_space.shape[-1]))

    def forward(self, image):
        self.brightest.copy_(image.amax((0, 1, 2)))
        return self.last(image.mean((1, 2)))


class Skewed(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        usual, rare = [(1, -20), (-2, 25)][action]
        return np.ones(1, np.float32), usual if self.np_random.random() < 0.9 else rare, True, 0, {}


class Aim(gymnasium.Env):
    """The best action is 15 plus 5 times the observation."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, -float((action[0] - 15 - 5 * self.seen[0]) ** 2), True, False, {}


class Static(gymnasium.Env):
    """Every frame is new noise."""

    observation_space = spaces.Box(0, 255, (12, 12), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(12, 12), dtype=np.uint8), 0.0, False, False, {}


class Cue(TensorEnv):
    """Shows a sign at first, and pays for it three steps later."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)
    max_steps = 4
    reset_noise = 1
    terminates = False

    def reset(self, noise):
        sign = (noise > 0.5).float()
        return torch.cat([sign, 0 * sign], -1), torch.cat([2 * sign - 1, 0 * sign], -1)

    def step(self, state, action, noise):
        sign, clock = state.unbind(-1)
        reward = ((action[..., 0] == sign) & (clock == 3)).float()
        seen = torch.stack([0 * sign, (clock + 1) / 4], -1)
        return torch.stack([sign, clock + 1], -1), seen, reward, clock < 0


class Lstm(nn.Module):
    def __init__(self, observation_space, outputs, width=8):
        super().__init__()
        self.state_size = 2 * width
        self.cell = nn.LSTMCell(observation_space.shape[0], width)
        self.last = nn.Linear(width, outputs)

    def forward(self, observation, state):
        hidden, cell = self.cell(observation, state.chunk(2, -1))
        return self.last(hidden), torch.cat([hidden, cell], -1)


class Forgetful(Lstm):
    def forward(self, observation, state):
        return super().forward(observation, state)[0]


class Doors(gymnasium.Env):
    """Higher doors pay more, and it raises for one that is shut. `where` the mask is, may vary."""

    def __init__(self, where="info", wrong=None):
        self.where, self.wrong = where, wrong
        self.action_space = spaces.Discrete(5, start=1)
        self.observation_space = spaces.Box(0, 1, (1,))
        if where == "observation":
            parts = {"action_mask": spaces.MultiBinary(5), "seen": self.observation_space}
            self.observation_space = spaces.Dict(parts)
        if where == "method":
            self.action_masks = lambda: self.open.tolist()

    def _observe(self, ended=False):
        self.open = self.np_random.permutation(5) < (0 if ended else 2)
        mask = {None: self.open, "short": self.open[:4], "none": 0 * self.open}.get(self.wrong)
        mask = np.where(self.open, 0, -1e9) if mask is None else mask.astype(np.int8)
        seen = np.zeros(1, np.float32)
        if self.where == "observation":
            return {"action_mask": mask, "seen": seen}, {}
        return seen, {"action_mask": mask} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._observe()

    def step(self, action):
        assert self.open[action - 1], "the door is shut"
        self.clock += 1
        reward = float(action - 1 == np.flatnonzero(self.open)[-1])
        seen, info = self._observe(ended=self.clock == 5)
        return seen, reward, self.clock == 5, False, info


class TensorDoors(TensorEnv):
    """Only the action that the state names is allowed, and any other pays NaN."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)
    max_steps = 5
    reset_noise = step_noise = 1

    def reset(self, noise):
        return (3 * noise).floor(), 0 * noise

    def step(self, state, action, noise):
        reward = torch.where(action == state, 1, torch.nan)[..., 0]
        return *self.reset(noise), reward, reward < 0

    def action_masks(self, state):
        return state == torch.arange(3)


class Cockpit(gymnasium.Env):
    """Each part of its action has one best value. The best gear is masked when it is `icy`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, icy=False):
        self.icy = icy
        wheel, lights = spaces.Box(-2, 4, (2,)), spaces.MultiBinary(2)
        pedals = spaces.Tuple([spaces.Box(0, 9, (), np.int64), spaces.Discrete(3, start=-1)])
        self.action_space = spaces.Dict([("wheel", wheel), ("pedals", pedals), ("lights", lights)])

    def _info(self):
        mask = {"wheel": None, "pedals": (None, np.array([1, 1, 0])), "lights": None}
        return {"action_mask": mask} if self.icy else {}

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), self._info()

    def step(self, action):
        assert self.action_space.contains(action), action
        push, gear = action["pedals"]
        assert gear < 1 or not self.icy
        reward = gear + action["lights"] @ [1, -1] + push / 9 - abs(action["wheel"] - 3).sum()
        return np.ones(1, np.float32), float(reward), True, False, {}


class Count(gymnasium.Env):
    """It shows its clock and pays it plus 1. An episode ends at random, or at a time limit."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.length = 0, self.np_random.integers(1, 7)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        seen, info = np.full(1, self.clock, np.float32), {"clock": self.clock}
        return seen, float(self.clock), self.clock == self.length < 5, self.clock == 4, info


class First(TokenTask):
    """Pays for an answer that begins as the prompt does."""

    def __init__(self, symbols, length, prize=1):
        super().__init__(symbols, length)
        self.prize = prize

    def prompt(self, rng):
        return rng.integers(self.symbols, size=3)

    def reward(self, prompt, answer):
        return self.prize * (answer[:1] == prompt[:1])


def counting(log_pi, log_mu, advantage, episode, margin):
    """An objective that reports how many samples it is given."""
    lengths = episode.sum(torch.ones_like(advantage))
    counts = {"samples": len(advantage), "episodes": (1 / lengths).sum()}
    return -(advantage - advantage.mean()) * log_pi, counts


class Reusing(Count):
    """It writes every observation into one array."""

    def reset(self, *, seed=None, options=None):
        self.seen = getattr(self, "seen", np.zeros(1, np.float32))
        self.seen[:] = super().reset(seed=seed)[0]
        return self.seen, {}

    def step(self, action):
        self.seen[:], *rest = super().step(action)
        return self.seen, *rest


class Late(Count):
    steps = 0

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:4], {"action_mask": [1, 0]} if self.steps > 900 else {}


class OnlyFirst(gymnasium.vector.VectorWrapper):
    def action_masks(self):
        return np.tile([True, False], (self.num_envs, 1))


def mislabelled(num_envs, says=None):
    """It resets in the same step, and says what it is told to."""
    envs = gymnasium.vector.SyncVectorEnv(
        [Count] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP
    )
    own = gymnasium.vector.VectorEnv()
    vars(own).update({k: x for k, x in vars(envs).items() if k != "autoreset_mode"})
    own.reset, own.step = envs.reset, envs.step
    own.metadata = {"autoreset_mode": AutoresetMode(says)} if says else {}
    return own


for kind in (Spot, Static):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=10)
for kind in (Skewed, Aim, Doors, Cockpit, Count, Reusing, Late):
    gymnasium.register(f"{kind.__name__}-v0", kind)
gymnasium.register("Mislabelled-v0", vector_entry_point=mislabelled)
