"""What `statewise play` writes."""

import os
import sys
from collections.abc import Iterable, Sequence
from ctypes.util import find_library
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from torch.utils._pytree import tree_leaves

from statewise.deploy.play import Step, episode
from statewise.envs.build import explain
from statewise.envs.gym_view import GymView
from statewise.errors import UserError, missing_extra
from statewise.networks.stored import StoredPolicy

SMALLEST_SIDE = 240  # Pixels.


def write_video(env: gymnasium.Env, steps: Iterable[Step], file: Path) -> None:
    try:
        import imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError as error:
        raise UserError(missing_extra("imageio", "video")) from error
    fps = env.metadata.get("render_fps") or 30
    options: dict[str, Any] = {"duration": 1000 / fps, "loop": 0}
    if file.suffix.lower() == ".mp4":
        options = {"fps": fps, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    with imageio.get_writer(file, **options) as writer:
        for _ in steps:
            try:
                image = env.render()
            except Exception as error:
                raise UserError(f"The environment cannot draw itself: {explain(error)}") from error
            writer.append_data(_watchable(np.asarray(image)))


def _watchable(image: np.ndarray) -> np.ndarray:
    """A grid world may draw one pixel for each cell, in colours from 0 to 1."""
    if image.dtype.kind == "f":
        image = (255 * image.clip(0, 1)).round().astype(np.uint8)
    zoom = max(SMALLEST_SIDE // max(image.shape[:2]), 1)
    return image.repeat(zoom, 0).repeat(zoom, 1)


def allow_drawing_without_a_screen() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for library in filter(find_library, ("OSMesa", "EGL")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def write_trace(env: gymnasium.Env, steps: Sequence[Step], file: Path) -> None:
    """An episode against time, for an environment that cannot draw itself."""
    series: dict[str, list[Any]] = {
        "observation": [_numbers(x.observation) for x in steps],
        "action": [_numbers(x.action) for x in steps],
        "reward": [x.reward for x in steps],
    }
    figure = Figure((7, 6), layout="constrained")
    for axes, (name, values) in zip(figure.subplots(3, sharex=True), series.items(), strict=True):
        lines = axes.plot(np.reshape(values, (len(steps), -1))[:, :10], ".-", markersize=3)
        if len(lines) > 1:
            axes.legend(lines, range(len(lines)), title="feature", ncols=5, fontsize="small")
        axes.set_ylabel(name)
    axes.set_xlabel("step")
    figure.savefig(file, dpi=120)


def _numbers(sample: Any) -> np.ndarray:
    return np.concatenate(tree_leaves(sample), axis=None, dtype=float)


def write_portrait(env: gymnasium.Env, policy: StoredPolicy, file: Path) -> bool:
    """False if the environment has no picture of a whole policy."""
    if not isinstance(env, GymView) or policy.state_size or policy.layout.masked:
        return False

    def path(seed: int) -> np.ndarray:
        steps = episode(env, policy, seed, env.tensor_env.max_steps)
        return np.array([step.observation for step in steps])

    figure = env.tensor_env.portrait(policy.act, map(path, count()))
    if figure is not None:
        figure.savefig(file, dpi=120)
    return figure is not None
