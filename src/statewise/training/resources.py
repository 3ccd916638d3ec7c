"""Estimates the memory and the work that one run needs."""

from itertools import pairwise
from typing import NamedTuple

from statewise.envs.tensor import TensorEnv
from statewise.envs.traits import Traits
from statewise.networks.convolutions import layers_for
from statewise.networks.spaces import Layout
from statewise.spec import Network, Spec

SIMULATOR_BYTES = 2**21  # For each copy of a Gymnasium environment: a guess, and ample for most.
OWN_PROCESS_BYTES = 2**25  # For a copy in a process of its own, most of whose pages are shared.
BATCHED_BYTES = 2**18  # For each copy in a vectorised simulator.
SIMULATOR_WORK = 2e6  # A step of one, in multiplications that would take as long.
STEP_NUMBERS = 5  # Beside the observations and the action.
FRAME_OVERHEAD = 70  # In floats: what Python takes to keep and to find a frame.
KEPT_WHILE_CHECKING = 3  # Copies of what a stage computes, while its kernel is checked.


class ResourceEstimate(NamedTuple):
    memory: int  # Bytes.
    work: float  # For each generation. Only ratios between these mean anything.


class _Size(NamedTuple):
    parameters: int
    units: int  # The numbers that it computes for one observation.
    work: int  # The multiplications for one observation.


def _size(spec: Spec, section: str, layout: Layout, outputs: int) -> _Size:
    """A user's module is taken for the stock network that it replaces."""
    network: Network = getattr(spec, section)
    parameters = work = inputs = 0
    units = layout.features
    for leaf in layout.observation:
        layers = list(layers_for(section, network, leaf)) if leaf.image else []
        for layer in layers:
            parameters += layer.channels * layer.kernel**2 * layer.filters
            work += layer.channels * layer.kernel**2 * layer.outputs
            units += layer.outputs
        inputs += layers[-1].outputs if layers else leaf.features
    if spec.network == "transformer":
        width, steps = network.width, spec.rollout.steps
        dense = (inputs + outputs + 12 * width * network.depth) * width
        units += network.depth * (20 * width + steps * width // 4)
        return _Size(parameters + dense, units, work + dense)
    gates = [3 * network.width, network.width] if spec.network == "gru" else []
    sizes = [inputs, *gates, *[network.width] * network.depth, outputs]
    dense = sum((below + 1) * above for below, above in pairwise(sizes))
    return _Size(parameters + dense, units + sum(sizes[1:]) + 3 * sum(gates), work + dense)


def estimate_resources(
    spec: Spec, env: TensorEnv | None, layout: Layout, traits: Traits
) -> ResourceEstimate:
    """`env` is None for a Gymnasium environment."""
    networks = [_size(spec, "policy", layout, layout.action.features)]
    if not spec.critic.shared:
        networks.append(_size(spec, "critic", layout, 1))
    parameters, units, each = map(sum, zip(*networks, strict=True))
    steps, simulated = spec.rollout.steps, env is None
    row = sum(layout.stored_sizes) / 4 if simulated and layout.is_bytes else layout.row_features
    whole_episodes = env is not None and not env.terminates and env.max_steps == steps
    others = 2 * layout.action.size + STEP_NUMBERS
    if spec.network == "gru":
        others += spec.policy.width + spec.critic.width
    step = stored = row * (1 if whole_episodes else 2) + others
    if simulated and layout.is_bytes:  # Replay keeps each frame once.
        frames = max(leaf.frames for leaf in layout.observation) if traits.stacks_frames else 1
        stored = row / frames + FRAME_OVERHEAD + others

    if spec.replay.transitions:
        samples, at_once = spec.steps_per_generation, spec.replay.sample
        trained = 2 * spec.replay.sample * spec.minibatches
        kept = min(spec.replay.size, spec.budget * spec.steps_per_generation)
    else:
        samples = (spec.rollout.envs + spec.replay.sample) * steps
        in_parts = spec.update.recompute or layout.has_images
        at_once = samples // spec.minibatches if in_parts else samples
        trained, kept = samples * spec.update.epochs, spec.replay.size * steps
    floats = (
        KEPT_WHILE_CHECKING * (4 * parameters + 2 * units * at_once + step * samples)
        + stored * kept
        + 4 * spec.update.epochs * spec.units
        + 50 * spec.budget  # The metrics.
        + (0 if simulated else (200 + 2 * units) * spec.eval.episodes)
    )
    work = each * (3 * trained + spec.steps_per_generation)
    memory = int(4 * floats)
    if simulated:
        one = OWN_PROCESS_BYTES if traits.own_process else SIMULATOR_BYTES
        memory += (BATCHED_BYTES if spec.env.vector else one) * (spec.rollout.envs + 4)
        work += int(SIMULATOR_WORK * spec.steps_per_generation)
    return ResourceEstimate(memory, work)
