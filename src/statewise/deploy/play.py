"""Scores a stored policy, and plays episodes to look at."""

from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from torch.utils._pytree import tree_map

from statewise.backends import make_backend
from statewise.config.compose import Composer
from statewise.envs.batched import batch_of_one
from statewise.envs.build import make_gymnasium_env, make_tensor_env
from statewise.envs.gym_view import GymView
from statewise.envs.masks import MaskReader
from statewise.envs.one_copy import OneCopy
from statewise.envs.tensor import TensorEnv
from statewise.envs.tokens import TokenSimulators
from statewise.errors import UserError
from statewise.generators import OwnGenerators
from statewise.networks.stored import StoredPolicy
from statewise.runs.checking import Checker
from statewise.spec import Env, Spec
from statewise.training.environments import Environments
from statewise.training.evaluation import Evaluator


def score(spec: Spec, stored: StoredPolicy) -> tuple[float, int]:
    """The mean return, by training's own evaluation, and the number of episodes."""
    (examined,) = Checker(memory=None).check([_with_stock_parts(spec)])
    if not examined.layout.fits(stored.layout):
        raise UserError("The environment's spaces are not those that the policy was trained on.")
    if examined.layout.masked != stored.layout.masked:
        raise UserError("The environment's action masks are not as they were in training.")
    envs = Environments(spec.replace(device="cpu"), examined.layout, examined.traits)
    with OwnGenerators(spec.seed), closing(envs):
        backend = make_backend("cpu", spec.backend)
        evaluator = Evaluator(stored.policy, *envs.for_evaluation(), spec.eval, backend)
        return evaluator.evaluate().score, evaluator.episodes


def _with_stock_parts(spec: Spec) -> Spec:
    """For the environment's checks, which should neither import nor run how it was trained."""
    stock = Composer().spec(["env=cartpole", "loss=impala", "rollout.steps=2", "update.epochs=1"])
    policy = stock.tree["policy"] | {"masks": spec.policy.masks}
    if spec.rollout.group_size:
        steps = f"rollout.steps={spec.rollout.steps}"
        stock = Composer().spec(["env=cartpole", "loss=impala", "advantage=group", steps])
    return stock.replace(env=spec.tree["env"], network=spec.network, policy=policy)


def answers(spec: Spec, stored: StoredPolicy, count: int) -> list[str]:
    """For env=tokens: a line for each of some prompts, with the greedy answer and its reward."""
    simulators = TokenSimulators(spec.env, stored.layout, count, spec.seed)
    simulators.start_evaluation(spec.eval.seed, range(count))
    rewards, state = np.zeros(count), None
    for _ in range(simulators.max_steps):
        seen, mask = np.split(simulators.observation, 2, -1)
        actions = stored.act(seen.argmax(-1), mask=mask, state=state)
        actions, state = actions if stored.state_size else (actions, None)
        simulators.action[:, 0] = actions
        simulators.step()
        rewards += simulators.reward
    shown = zip(simulators.prompts, simulators.answers, rewards, strict=True)
    return [f"{prompt} -> {answer}, reward {reward:.2f}" for prompt, answer, reward in shown]


def watchable(settings: Env) -> gymnasium.Env:
    """The environment behind Gymnasium's interface, rendering images if it can."""
    make = OneCopy if settings.vector else make_gymnasium_env
    env = make_tensor_env(settings) if settings.target else make(settings)
    if isinstance(env, TensorEnv):
        if env.gymnasium_id:
            return gymnasium.make(env.gymnasium_id, render_mode="rgb_array")
        return GymView(env, "rgb_array" if type(env).render is not TensorEnv.render else None)
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        return env
    env.close()
    options = {"render_mode": "rgb_array"}
    mujoco = type(env.unwrapped).__module__.startswith("gymnasium.envs.mujoco")
    if mujoco and not {"camera_id", "camera_name"} & settings.kwargs.keys():
        options["camera_name"] = "track"  # The default camera lets the robot run out of view.
    return make(settings, **options)


class Step(NamedTuple):
    observation: Any
    action: Any
    reward: float


def episode(
    env: gymnasium.Env, policy: StoredPolicy, seed: int, max_steps: int, sample: bool = False
) -> Iterator[Step]:
    """Yields after each step, so that the caller can render it."""
    player = _Player(policy, env, sample, seed)
    observation, info = env.reset(seed=seed)
    for _ in range(max_steps):
        action = player.act(observation, info)
        reached, reward, terminated, truncated, info = env.step(action)
        yield Step(observation, action, float(np.sum(np.asarray(reward))))
        if terminated or truncated:
            return
        observation = reached


class _Player:
    """Acts in one episode."""

    def __init__(self, policy: StoredPolicy, env: gymnasium.Env, sample: bool, seed: int) -> None:
        self.policy, self.space, self.sample = policy, env.observation_space, sample
        self.seed: int | None = seed  # For the first sample, from which the others follow.
        self.masks = MaskReader.of(env, policy.layout.action)
        self.state: np.ndarray | None = None

    def act(self, observation: Any, info: dict[str, Any]) -> Any:
        batch, layout, mask = batch_of_one(self.space, observation), self.policy.layout, None
        if layout.masked:
            given = self.masks.read(observation, info).mask
            mask = [np.ones(sum(layout.action.counts)) if given is None else given]
        actions = self.policy.act(batch, self.sample, self.seed, mask, self.state)
        self.seed = None
        if self.policy.state_size:
            actions, self.state = actions
        return tree_map(itemgetter(0), actions)
