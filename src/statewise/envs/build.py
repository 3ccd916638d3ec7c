"""Makes the environment that a run's settings name."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from typing import Any

import gymnasium

from statewise.envs.tensor import TensorEnv
from statewise.errors import EnvError, UserError, describe, missing_extra
from statewise.generators import OwnGenerators
from statewise.networks.spaces import Layout
from statewise.plugins import locate_subclass
from statewise.spec import Env

_EXTRAS = {
    **{"envpool": "envpool", "box2d": "box2d", "mujoco": "mujoco", "pygame": "video"},
    **{"ale_py": "atari", "opencv": "atari"},
}
# The packages that register the ids with these beginnings, so that they need no MODULE: prefix.
_REGISTERED_BY = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "popgym-": "popgym"}


def layout_of(env: TensorEnv | gymnasium.Env) -> Layout:
    layout = Layout.of(env.observation_space, env.action_space)
    return replace(layout, masked=True) if _has_masks(env, layout) else layout


def _has_masks(env: TensorEnv | gymnasium.Env, layout: Layout) -> bool:
    """Those of a Gymnasium environment show only as it is played."""
    has_method = isinstance(env, TensorEnv) and hasattr(env, "action_masks")
    return has_method and bool(layout.action.counts)


def make_tensor_env(settings: Env) -> TensorEnv:
    if settings.wrappers or settings.id or settings.vector:
        raise UserError(f"env={settings.name} is a tensor environment: it has no id or wrappers.")
    kind = locate_subclass(settings.target or "", TensorEnv, "env._target_")
    arguments: dict[str, Any] = deepcopy(settings.kwargs)
    if settings.file:
        arguments["file"] = settings.file
    try:
        return kind(**arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot make env={settings.name} from env.kwargs: {error}") from error


def make_gymnasium_env(settings: Env, **extra: Any) -> gymnasium.Env:
    import_env(settings)
    return add_wrappers(make_without_wrappers(settings, **extra), settings)


def import_env(settings: Env) -> None:
    """Import a Gymnasium environment's modules, so that what they draw is the same in every run."""
    module, _, name = (settings.id or "").rpartition(":")
    module = module or next((x for k, x in _REGISTERED_BY.items() if name.startswith(k)), "")
    if module and module not in sys.modules:
        with _making(settings), OwnGenerators(0):
            import_module(module)
    if module == "ale_py":  # It would print a greeting for each copy.
        ale = sys.modules[module]
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    if name.startswith("MinAtar/") and name not in gymnasium.registry:
        with _making(settings), OwnGenerators(0):
            import_module("minatar.gym").register_envs()
    entry_point = getattr(gymnasium.registry.get(name), "entry_point", None)
    if isinstance(entry_point, str) and entry_point.partition(":")[0] not in sys.modules:
        with _making(settings), OwnGenerators(0):
            import_module(entry_point.partition(":")[0])


def make_without_wrappers(settings: Env, **extra: Any) -> gymnasium.Env:
    """The environment as it is registered. It may keep or change its copy of the arguments."""
    options: dict[str, Any] = {"disable_env_checker": True, **deepcopy(settings.kwargs), **extra}
    with _making(settings), _quiet_mujoco(settings.id):
        return gymnasium.make(settings.id or "", **options)


def make_vector_env(settings: Env, copies: int, seed: int, cores: int, **extra: Any) -> Any:
    """A vectorised simulator without its wrappers. EnvPool takes its seed here, and never again."""
    options: dict[str, Any] = deepcopy(settings.kwargs) | extra
    if settings.vector == "gymnasium":
        import_env(settings)
        with _making(settings), _quiet_mujoco(settings.id):
            return gymnasium.make_vec(settings.id or "", copies, **options)
    with _making(settings):
        import envpool

        options = {"num_threads": cores} | options
        return envpool.make_gymnasium(settings.id or "", num_envs=copies, seed=seed, **options)


def add_wrappers(env: Any, settings: Env) -> Any:
    base: Any = gymnasium.vector.VectorWrapper if settings.vector else gymnasium.Wrapper
    with _making(settings):
        for wrapper in deepcopy(settings.wrappers):
            arguments: dict[str, Any] = (
                {"_target_": wrapper} if isinstance(wrapper, str) else wrapper
            )
            kind = locate_subclass(str(arguments.pop("_target_", "")), base, "env.wrappers")
            env = kind(env, **arguments)
    return env


@contextmanager
def _making(settings: Env) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(f"Cannot make env.id={settings.id}: {explain(error)}") from error


@contextmanager
def _quiet_mujoco(env_id: str | None) -> Iterator[None]:
    """MuJoCo prints remarks on Gymnasium's own models, and logs them in the current folder."""
    registered = gymnasium.registry.get(env_id or "")
    if not (registered and str(registered.entry_point).startswith("gymnasium.envs.mujoco")):
        yield
        return
    import mujoco

    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def explain(error: BaseException) -> str:
    """The error, or for a missing simulator or renderer the extra that installs it."""
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        for word, extra in _EXTRAS.items():
            if word in str(error).lower():
                return missing_extra(word, extra)
    if isinstance(error, gymnasium.error.NameNotFound):
        return f"{error} For one of your own, write env.id=MODULE:ID."
    return describe(error)
