"""Checks that a run can train, and estimates what it needs. Nothing is trained or written."""

from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

from statewise.envs.build import make_env
from statewise.envs.tensor import TensorEnv
from statewise.errors import UserError
from statewise.networks.spaces import Layout
from statewise.networks.weights import network_shape
from statewise.spec import DPG, Env, Spec
from statewise.training.batch import FACTS
from statewise.training.rehearsal import try_gymnasium_env, try_objective, try_tensor_env

SIMULATOR_BYTES = 2**21  # For each copy of a Gymnasium environment: a guess, and ample for most.
SIMULATOR_WORK = 2e6  # A step of one, in multiplications that would take as long.


class Needs(NamedTuple):
    """Of one member."""

    memory: int  # Bytes.
    hot: int  # The bytes that every update goes through.
    work: float  # For each generation. Only ratios between these mean anything.


def whole_episodes(env: Any, spec: Spec) -> bool:
    """Whether every trajectory is exactly one episode."""
    return isinstance(env, TensorEnv) and not env.terminates and env.max_steps == spec.rollout.steps


class Inspector:
    """Makes each distinct environment once."""

    def __init__(self) -> None:
        self._probe = cache(_probe)

    def needs(self, spec: Spec) -> Needs:
        env, layout = self._probe(spec.env.model_dump_json())
        if isinstance(env, TensorEnv):
            env.check(spec.criterion, spec.discount)
        elif spec.eval.labels:
            raise UserError("eval.labels needs a tensor environment, to restart from any state.")
        if spec.loss.target != DPG:
            try_objective(spec.loss, stacked=spec.device != "cpu" or spec.backend == "torch")
        elif layout.action.counts:
            raise UserError(f"loss=dpg needs continuous actions, and env={spec.env.name} has none.")
        return _estimate(spec, env, layout)


def _probe(settings: str) -> tuple[Any, Layout]:
    env = make_env(Env.model_validate_json(settings))
    if isinstance(env, TensorEnv):
        return env, try_tensor_env(env)
    with closing(env):
        return env, try_gymnasium_env(env)


def _estimate(spec: Spec, env: Any, layout: Layout) -> Needs:
    features, actions, steps = layout.features, layout.action.features, spec.rollout.steps
    policy = network_shape(spec.policy, features, actions)
    critic = network_shape(spec.critic, features, 1)
    parameters, units = policy.end + critic.end, sum(policy.sizes) + sum(critic.sizes)
    step = features * (1 if whole_episodes(env, spec) else 2) + layout.action.size + FACTS
    samples = (spec.rollout.envs + spec.replay.sample) * steps
    simulated = not isinstance(env, TensorEnv)
    at_once = samples // spec.minibatches if spec.backend == "auto" else samples
    floats = (
        6 * parameters
        + step * (spec.replay.size * steps + 4 * samples)
        + 2 * units * (at_once if spec.device == "cpu" else samples)
        + 2 * spec.update.epochs * spec.units
        + 50 * spec.budget  # The metrics.
        + (0 if simulated else 200 * spec.eval.episodes)
    )
    work = parameters * (3 * samples * spec.update.epochs + spec.steps_per_generation)
    return Needs(
        4 * floats + simulated * SIMULATOR_BYTES * (spec.rollout.envs + 4),
        4 * (4 * parameters + units * samples // spec.minibatches),
        work + simulated * SIMULATOR_WORK * spec.steps_per_generation,
    )
