"""Calls the user's environment and objective once, so that their faults come before training."""

import inspect

import gymnasium
import torch

from statewise.envs.build import layout_of
from statewise.envs.tensor import TensorEnv
from statewise.errors import UserError, describe
from statewise.networks.heads import make_head
from statewise.networks.spaces import Layout
from statewise.spec import Loss


def try_gymnasium_env(env: gymnasium.Env) -> Layout:
    layout, name = layout_of(env), type(env.unwrapped).__name__
    try:
        first = env.reset(seed=0)
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
            raise UserError(f"{name}.reset should return (observation, info).")
        env.action_space.seed(0)
        for seen in (first[0], env.step(env.action_space.sample())[0]):
            features = len(gymnasium.spaces.flatten(env.observation_space, seen))
            if features != layout.features:
                raise UserError(
                    f"{name} gave an observation of {features} features, "
                    f"and its observation_space has {layout.features}."
                )
    except UserError:
        raise
    except Exception as error:
        old = " step should return (observation, reward, terminated, truncated, info)."
        hint = old * ("values to unpack" in str(error))
        raise UserError(f"{name} raised {describe(error)} in its first steps.{hint}") from error
    return layout


def try_tensor_env(env: TensorEnv) -> Layout:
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


def try_objective(loss: Loss, stacked: bool) -> None:
    """`stacked`: the back end passes several members at once, so a setting is not one number."""
    members = 2 if stacked else 1
    objective = loss.objective()
    numbers = {key: torch.full((members, 1), value) for key, value in loss.numbers.items()}
    log_mu, advantage = -torch.ones(members, 6), torch.linspace(-1, 1, 6).repeat(members, 1)
    log_pi = (log_mu + 0.01).requires_grad_()
    try:
        inspect.signature(objective).bind(log_pi, log_mu, advantage, **numbers)
        losses = objective(log_pi, log_mu, advantage, **numbers)
    except UserError:
        raise
    except Exception as error:
        texts = [f"loss.{key}={x}" for key, x in loss.settings.items() if isinstance(x, str)]
        hint = f" It was given {' and '.join(texts)} as text." if texts else ""
        raise UserError(
            f"loss={loss.name} raised {describe(error)}. Its numbers arrive as tensors.{hint}"
        ) from error
    if getattr(losses, "shape", None) != log_pi.shape:
        raise UserError(f"loss={loss.name} should return a loss for each sample, with no mean.")
    if not losses.requires_grad:
        raise UserError(f"loss={loss.name} has no gradient: it does not depend on log_pi.")
