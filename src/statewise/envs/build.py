"""Makes the environment that a run's settings name."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

from statewise.envs.tensor import TensorEnv
from statewise.errors import UserError, describe, missing_extra
from statewise.networks.spaces import Layout
from statewise.plugins import locate
from statewise.spec import Env

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video"}


def make_env(settings: Env) -> TensorEnv | gymnasium.Env:
    if settings.target:
        return make_tensor_env(settings)
    return make_gymnasium_env(settings)


def layout_of(env: TensorEnv | gymnasium.Env) -> Layout:
    return Layout.of(env.observation_space, env.action_space)


def make_tensor_env(settings: Env) -> TensorEnv:
    if settings.wrappers or settings.id:
        raise UserError(f"env={settings.name} is a tensor environment: it has no id or wrappers.")
    kind = _subclass(settings.target or "", TensorEnv, "env._target_")
    try:
        return kind(**({"file": settings.file} if settings.file else {}), **settings.kwargs)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot make env={settings.name} from env.kwargs: {error}") from error


def make_gymnasium_env(settings: Env, **extra: Any) -> gymnasium.Env:
    options: dict[str, Any] = {"disable_env_checker": True, **settings.kwargs, **extra}
    try:
        with warnings.catch_warnings(action="ignore"), _quiet_mujoco(settings.id):
            env = gymnasium.make(settings.id or "", **options)
        for wrapper in settings.wrappers:
            arguments: dict[str, Any] = (
                {"_target_": wrapper} if isinstance(wrapper, str) else wrapper
            )
            kind = _subclass(str(arguments.get("_target_")), gymnasium.Wrapper, "env.wrappers")
            env = kind(env, **{key: x for key, x in arguments.items() if key != "_target_"})
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot make env.id={settings.id}: {explain(error)}") from error
    return env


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


def explain(error: Exception) -> str:
    """The error, or for a missing simulator or renderer the extra that installs it."""
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        for word, extra in _EXTRAS.items():
            if word in str(error).lower():
                return missing_extra(word, extra)
    if isinstance(error, gymnasium.error.NameNotFound):
        return f"{error} For one of your own, write env.id=MODULE:ID."
    return describe(error)


def _subclass(path: str, base: type, key: str) -> Any:
    """Settings can name these kinds of class only, and never an arbitrary function to call."""
    kind = locate(path, key)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{key}: '{path}' is not a subclass of {base.__module__}.{base.__name__}.")
    return kind
