"""Pre-flight checks: they run the user's code a little, so that its faults come before training.

They run in a process that is thrown away, and nothing but `Findings` comes back from it.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from statewise.envs.batched_checks import examine_batched
from statewise.envs.build import layout_of, make_tensor_env
from statewise.envs.detection import Examined, Provisional, examine
from statewise.envs.tensor import TensorEnv
from statewise.envs.token_tasks import make_task
from statewise.envs.tokens import TokenSimulators, layout_of_task
from statewise.envs.traits import Traits
from statewise.errors import LimitError, UserError, describe
from statewise.networks.actions import to_env
from statewise.networks.spaces import Layout
from statewise.networks.stored import StoredPolicy
from statewise.spec import Spec
from statewise.training.resources import ResourceEstimate, estimate_resources
from statewise.training.trial_update import try_algorithm


@dataclass(frozen=True)
class Findings:
    """What the checks found out about the runs of one shape. It is all plain data."""

    layout: Layout
    traits: Traits
    modules: list[str]  # Those that define a user's Gymnasium environment.
    wrapper_kinds: list[str]  # For each of env.wrappers: reward, observation, action or other.
    estimate: ResourceEstimate
    unused: dict[str, str] = field(default_factory=dict)  # Why keys with a prefix have no effect.


def check_env(spec: Spec, provisional: Provisional) -> tuple[TensorEnv | None, Examined]:
    """Once for each distinct `checked_env`. Only a tensor environment is kept for other checks."""
    if spec.env.target:
        env = make_tensor_env(spec.env)
        layout = _check_tensor_env(env).seen_by(spec.network)
        layout = replace(layout, masked=layout.masked and spec.policy.masks)
        return env, Examined(layout, Traits(time_limit=env.max_steps), [], [])
    if spec.env.vector == "tokens":
        return None, _check_token_task(spec)
    return None, examine_batched(spec) if spec.env.vector else examine(spec, provisional)


def checked_env(spec: Spec) -> str:
    """The settings that `check_env` reads."""
    return f"{spec.env.model_dump_json()} {spec.policy.masks} {spec.network}"


def check_shape(
    spec: Spec, env: TensorEnv | None, examined: Examined, memory: int, source: StoredPolicy | None
) -> Findings:
    """Once for each distinct shape. Raises UserError if such runs cannot train in `memory` bytes.

    `env` is None for a Gymnasium environment, which must not be made again here.
    """
    layout = examined.layout
    estimate = estimate_resources(spec, env, layout, examined.traits)
    if estimate.memory > memory:  # Before anything of that size is made.
        raise LimitError(
            f"One run needs about {estimate.memory / 2**30:,.1f} GiB of memory, and the limit "
            f"here is {memory / 2**30:,.1f} GiB. Lower replay.size, rollout.envs, "
            "rollout.steps or the widths."
        )
    limit = examined.traits.time_limit
    if spec.rollout.group_size and limit and limit > spec.rollout.steps:
        raise UserError(
            f"Groups hold whole episodes, which here last up to {limit:,} steps. "
            f"Set rollout.steps={limit}."
        )
    if (spec.rollout.group_size or 1) > 1 and not examined.traits.repeats:
        raise UserError(
            f"The episodes of a group share a start, and {spec.env.label} does not repeat an "
            "episode from the same seed and actions. It should draw from self.np_random."
        )
    if spec.rollout.group_size and spec.eval.labels:
        raise UserError("eval.labels cannot be measured on groups.")
    if env is None and spec.eval.labels:
        raise UserError("eval.labels needs a tensor environment, to restart from any state.")
    return Findings(*examined, estimate, try_algorithm(spec, layout, examined.traits, source))


def check_numbers(spec: Spec, env: TensorEnv | None) -> None:
    """Once for each distinct `checked_numbers` among the runs of a shape."""
    if env is not None:
        env.check(spec.criterion, spec.discount)


def checked_numbers(spec: Spec) -> tuple[float, ...]:
    """The numbers that may differ within a shape, and that `check_numbers` reads."""
    return (spec.discount,) if spec.env.target else ()


def _check_token_task(spec: Spec) -> Examined:
    """Answers some prompts at random."""
    layout, rng = layout_of_task(make_task(spec.env)), np.random.default_rng(0)
    simulators = TokenSimulators(spec.env, layout, copies=100)
    simulators.start_groups(rng, 1)
    for _ in range(simulators.max_steps):
        simulators.action[...] = rng.integers(simulators.end + 1, size=simulators.action.shape)
        simulators.step()
    traits = Traits(masks=True, time_limit=simulators.max_steps)
    return Examined(layout.seen_by(spec.network), traits, [], [])


def _check_tensor_env(env: TensorEnv) -> Layout:
    name = type(env).__name__
    try:
        layout = layout_of(env)
        if layout.observation[0].path or layout.action.is_nested:
            raise UserError(f"{name}: a tensor environment's spaces cannot be Dict or Tuple.")
        (leaf,) = layout.observation
        state, first = env.reset(torch.full((2, 3, env.reset_noise), 0.5))
        action = to_env(layout.action, True, False)(torch.zeros(2, 3, layout.action.size)).float()
        noise = torch.full((2, 3, env.step_noise), 0.5)
        after, seen, reward, terminated = env.step(state, action, noise)
        int(env.max_steps)
        mask = env.action_masks(after) if layout.masked else None  # type: ignore[operator]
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
        ("the action mask", mask, (2, 3, sum(layout.action.counts)) if layout.masked else ()),
    ):
        if (found := tuple(getattr(tensor, "shape", ()))) != shape:
            raise UserError(f"{name}: for leading axes (2, 3), {what} is {found}, not {shape}.")
    return layout
