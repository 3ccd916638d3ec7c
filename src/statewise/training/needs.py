"""Checks that a run can train, and estimates what it needs. Nothing is trained or written."""

import inspect
from functools import cache
from typing import Any, NamedTuple

import torch

from statewise.envs.build import layout_of, make_env
from statewise.envs.tensor import TensorEnv
from statewise.errors import UserError, describe
from statewise.networks.heads import make_head
from statewise.networks.spaces import Layout
from statewise.networks.weights import network_shape
from statewise.spec import DPG, Env, Loss, Spec
from statewise.training.batch import FACTS

SIMULATOR_BYTES = 2**21  # For each copy of a Gymnasium environment: a guess, and ample for most.
SIMULATOR_WORK = 2e6  # A step of one, in multiplications that would take as long.


class Needs(NamedTuple):
    """Of one member."""

    memory: int  # Bytes.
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
            _check_objective(spec.loss)
        elif layout.action.counts:
            raise UserError(f"loss=dpg needs continuous actions, and env={spec.env.name} has none.")
        return _estimate(spec, env, layout)


def _probe(settings: str) -> tuple[Any, Layout]:
    env = make_env(Env.model_validate_json(settings))
    if isinstance(env, TensorEnv):
        return env, _checked_layout(env)
    env.close()
    return env, layout_of(env)


def _checked_layout(env: TensorEnv) -> Layout:
    name = type(env).__name__
    try:
        layout = layout_of(env)
        (leaf,) = layout.observation
        state, first = env.reset(torch.full((2, 3, env.reset_noise), 0.5))
        action = make_head(layout.action, "none", True).for_env(
            torch.zeros(2, 3, layout.action.size)
        )
        noise = torch.full((2, 3, env.step_noise), 0.5)
        after, seen, reward, terminated = env.step(state, action, noise)
        int(env.max_steps)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The tensor environment {name} raised {describe(error)}") from error
    for what, tensor, shape in (
        ("reset's state", state, (2, 3, state.shape[-1])),
        ("reset's observation", first, (2, 3, leaf.size)),
        ("step's state", after, tuple(state.shape)),
        ("step's observation", seen, (2, 3, leaf.size)),
        ("step's reward", reward, (2, 3)),
        ("step's terminated", terminated, (2, 3)),
    ):
        if (found := tuple(getattr(tensor, "shape", ()))) != shape:
            raise UserError(f"{name}: for leading axes (2, 3), {what} is {found}, not {shape}.")
    return layout


def _check_objective(loss: Loss) -> None:
    objective = loss.objective()
    numbers = {key: torch.full((2, 1), value) for key, value in loss.numbers.items()}
    log_mu, advantage = -torch.ones(2, 3), torch.linspace(-1, 1, 6).reshape(2, 3)
    log_pi = (log_mu + 0.01).requires_grad_()
    try:
        inspect.signature(objective).bind(log_pi, log_mu, advantage, **numbers)
        losses = objective(log_pi, log_mu, advantage, **numbers)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"loss={loss.name} ({loss.target}) raised {describe(error)}") from error
    if getattr(losses, "shape", None) != log_pi.shape:
        raise UserError(f"loss={loss.name} should return a loss for each sample, with no mean.")
    if not losses.requires_grad:
        raise UserError(f"loss={loss.name} has no gradient: it does not depend on log_pi.")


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
        work + simulated * SIMULATOR_WORK * spec.steps_per_generation,
    )
