"""What `statewise play` writes."""

import os
import sys
from collections.abc import Iterable, Sequence
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from statewise.deploy.play import Step, episode
from statewise.envs.build import explain
from statewise.envs.car_drawing import V_LIMIT, X_LIMIT, draw_plane
from statewise.errors import UserError, missing_extra
from statewise.networks.policy import Policy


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
            writer.append_data(np.asarray(image))


def allow_drawing_without_a_screen() -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for library in filter(find_library, ("OSMesa", "EGL")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def write_trace(env: gymnasium.Env, steps: Sequence[Step], file: Path) -> None:
    """An episode against time, for an environment that cannot draw itself."""
    space = env.observation_space
    simple = not isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
    seen = [
        x.observation if simple else gymnasium.spaces.flatten(space, x.observation) for x in steps
    ]
    series: dict[str, list[Any]] = {
        "observation": seen,
        "action": [x.action for x in steps],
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


def write_phase_portrait(env: gymnasium.Env, policy: Policy, file: Path) -> None:
    """The car's thrust in every state, and some of its paths."""
    x, v = np.meshgrid(np.linspace(-X_LIMIT, X_LIMIT, 201), np.linspace(-V_LIMIT, V_LIMIT, 201))
    thrust = policy.act(np.stack([x.ravel(), v.ravel()], 1)).reshape(x.shape)
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    shades = axes.pcolormesh(x, v, thrust, cmap="coolwarm", vmin=-1, vmax=1, alpha=0.6)
    figure.colorbar(shades, label="thrust")
    for seed in range(12):
        path = np.array([step.observation for step in episode(env, policy, seed, 200)])
        label = "greedy episodes" if seed == 0 else None
        axes.plot(*path.T, "o-", color="0.25", lw=0.9, ms=3, markevery=[0], label=label)
    draw_plane(axes)
    axes.legend(loc="upper right")
    figure.savefig(file, dpi=120)
