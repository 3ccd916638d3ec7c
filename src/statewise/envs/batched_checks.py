"""The pre-flight check of a vectorised simulator."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import vector
from gymnasium.vector import AutoresetMode

from statewise.envs.batched import Batched
from statewise.envs.batched_simulators import BatchedSimulators
from statewise.envs.detection import Examined, refuse_normalizers
from statewise.envs.masks import MaskReader, refuse_hidden_mask
from statewise.envs.traits import Traits
from statewise.errors import UserError, describe
from statewise.networks.actions import to_env
from statewise.networks.spaces import Layout
from statewise.spec import Spec

COPIES, STEPS = 2, 20
KINDS = {
    "reward": vector.VectorRewardWrapper,
    "observation": vector.VectorObservationWrapper,
    "action": vector.VectorActionWrapper,
}


def examine_batched(spec: Spec) -> Examined:
    """Raises UserError if the run's environment cannot be trained on."""
    settings, masks = spec.env, spec.policy.masks
    batched = Batched(settings, COPIES, seed=0)
    with closing(batched.envs):
        envs: Any = batched.envs
        layout = Layout.of(envs.single_observation_space, envs.single_action_space)
        layers = batched.layers
        refuse_normalizers(layers)
        if settings.vector == "envpool" and layers[-1].config["max_num_players"] > 1:
            raise UserError(f"env.id={settings.id} has several players, and a run trains one.")
        masked = masks and _gives_masks(batched, layout)
        wants_masks = masks and bool(layout.action.counts)
        if wants_masks and not masked:
            refuse_hidden_mask(layer.single_observation_space for layer in layers)
    layout = replace(layout, masked=masked)
    traits = Traits(
        masks=masked,
        watches_for_masks=wants_masks and not masked,
        loses_last_mask=masked and bool(batched.masks) and batched.mode == AutoresetMode.SAME_STEP,
    )
    with closing(BatchedSimulators(settings, layout, COPIES, traits)) as simulators:
        _first_steps(simulators)
    kinds = [_kind(wrapper) for wrapper in reversed(layers[: len(settings.wrappers)])]
    return Examined(layout.seen_by(spec.network), traits, [], kinds)


def _kind(wrapper: Any) -> str:
    return next((name for name, base in KINDS.items() if isinstance(wrapper, base)), "other")


def _gives_masks(batched: Batched, layout: Layout) -> bool:
    reader = MaskReader(layout.action)
    try:
        seen, info = batched.reset()
        reader.read(batched.observations(seen)[0], batched.infos(info, with_masks=True)[0])
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The environment raised {describe(error)} in its first reset.") from error
    return reader.has_found


def _first_steps(simulators: BatchedSimulators) -> None:
    """With the first choice that is allowed, and real numbers in the middle of their bounds."""
    actions = simulators.layout.action
    simulators.start(np.random.default_rng(0))
    for _ in range(STEPS):
        action = torch.zeros(COPIES, actions.size)
        if simulators.layout.masked:
            masks = torch.from_numpy(simulators.observation[:, -sum(actions.counts) :])
            for index, mask in enumerate(masks.split(actions.counts, -1)):
                action[:, index] = mask.argmax(-1)
        simulators.action[...] = to_env(actions, scaled=True, squashes=False)(action).numpy()
        simulators.step()
