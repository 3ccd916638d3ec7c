"""Objectives and estimators with their settings: plain functions, called as the config says."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from statewise import advantages, objectives
from statewise.advantages import Estimate, Steps
from statewise.errors import UserError
from statewise.generators import OwnGenerators
from statewise.plugins import locate
from statewise.rows import Episodes
from statewise.spec import Advantage, Component, Loss

TENSORS = ("log_pi", "log_mu", "advantage")
EXTRAS = ("kl", "entropy", "episode", "progress", "state")  # What an objective may ask for.


class State(Mapping[str, Tensor]):
    """An objective's own tensors during one call, as `state.name` or `state["name"]`."""

    _tensors: dict[str, Tensor]

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        vars(self)["_tensors"] = {name: tensor.clone() for name, tensor in tensors.items()}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise KeyError(f"{name}: give its first value under `state:` in the loss's YAML file")
        return self._tensors[name]

    def __setitem__(self, name: str, value: Tensor | float) -> None:
        before = self[name]
        value = value if isinstance(value, Tensor) else torch.full_like(before, value)
        if value.numel() != before.numel():
            raise UserError(
                f"state.{name} has {before.numel()} values, and was given {value.numel()}. "
                "It keeps the size of its first value in the loss's YAML file."
            )
        self._tensors[name] = value.reshape(before.shape)

    def __getattr__(self, name: str) -> Tensor:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    __setattr__ = __setitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


Function = Callable[..., Any]


def locate_function(section: str, settings: Component) -> Function:
    function = locate(settings.target, f"{section}._target_")
    if inspect.isclass(function) or not callable(function):
        raise UserError(f"{section}._target_: '{settings.target}' should be a function.")
    return function


class _Component(nn.Module):
    """`numbers` has a tensor for each numeric setting, under its dotted key."""

    def __init__(
        self, section: str, function: Function, settings: Component, numbers: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.function = function
        self.takes = list(inspect.signature(self.function).parameters)
        self.numbers = {key: numbers[f"{section}.{key}"] for key in settings.numbers}
        self.fixed = {key: x for key, x in settings.settings.items() if key not in self.numbers}

    def settings(self) -> dict[str, Any]:
        """With copies of the numbers, so that `margin *= 2` harms nothing."""
        return self.fixed | {key: number.clone() for key, number in self.numbers.items()}


class Objective(_Component):
    def __init__(self, function: Function, settings: Loss, numbers: Mapping[str, Tensor]) -> None:
        super().__init__("loss", function, settings, numbers)
        for name, expected in zip(self.takes, TENSORS, strict=False):
            if name in (*TENSORS, *EXTRAS, *settings.settings) and name != expected:
                order = ", ".join(TENSORS)
                raise UserError(f"{settings.target} should take {order} first, in that order.")
        if self.function is objectives.hinge and "." in str(self.fixed.get("classifier")):
            self.fixed["classifier"] = locate(self.fixed["classifier"], "loss.classifier")
        self.asks_for = [x for x in self.takes[3:] if x in EXTRAS and x not in settings.settings]
        self.progress = numbers["progress"]
        self.state_names = list(settings.state)
        if settings.state and "state" not in self.asks_for:
            raise UserError(f"loss.state has no effect: {settings.target} does not take `state`.")
        for name, first in settings.state.items():
            self.register_buffer(f"state_{name}", self.progress.new_tensor(first))

    def forward(
        self,
        log_pi: Tensor,
        log_mu: Tensor,
        advantage: Tensor,
        only: Tensor | None = None,
        **offered: Callable[[], Any],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The losses, shaped like `log_pi`, and the metrics. The function sees [samples].

        `offered` computes `kl`, `entropy` and `episode`, if the function asks for them. With `only`
        it sees just the samples where that is true, and the others' losses are 0.
        """

        def flat(values: Tensor) -> Tensor:
            return values.flatten() if only is None else values[only]

        kept = {name: self.get_buffer(f"state_{name}") for name in self.state_names}
        state = State(kept)
        offered |= {"progress": self.progress.clone, "state": lambda: state}
        extras = {name: offered[name]() for name in self.asks_for}
        extras |= {name: flat(extras[name]) for name in ("kl", "entropy") if name in extras}
        samples = [flat(x).clone() for x in (log_pi, log_mu, advantage)]
        # Autograd keeps copies, so that the state may change after the loss has used it.
        copying = torch.autograd.graph.saved_tensors_hooks(_copy, lambda saved: saved)
        with copying if state else nullcontext():
            returned = self.function(*samples, **extras, **self.settings())
        for name, buffer in kept.items():
            buffer.copy_(state[name].detach())
        losses, metrics = returned if isinstance(returned, tuple) else (returned, {})
        if not isinstance(losses, Tensor) or losses.shape != samples[0].shape:
            raise UserError("The objective should return a loss for each sample, with no mean.")
        if not losses.requires_grad:
            raise UserError("The loss has no gradient: it ignores log_pi, or the policy is frozen.")
        if not isinstance(metrics, Mapping):
            raise UserError("The objective should return its losses, or (losses, {name: tensor}).")
        if only is not None:
            losses = torch.zeros_like(log_pi).masked_scatter(only, losses)
            return losses, {name: torch.as_tensor(x).float().mean() for name, x in metrics.items()}
        return losses.view_as(log_pi), dict(metrics)

    def treats_samples_apart(self) -> bool:
        """Whether an episode's losses and metrics stay the same when other samples join it."""
        if self.state_names:
            return False

        def on(count: int) -> list[Tensor]:
            with OwnGenerators(0):
                numbers = torch.randn(5, 64).to(self.progress.device)[:, :count]
                log_pi, change, advantage, kl, entropy = numbers.clone().requires_grad_()
                ends = (torch.arange(count, device=numbers.device) % 8 == 7).float()
                offered = {"kl": kl.abs, "entropy": entropy.abs, "episode": lambda: Episodes(ends)}
                log_pi = -log_pi.abs()
                log_mu = (log_pi - 0.2 * change).detach()
                losses, metrics = self(log_pi, log_mu, advantage.detach(), **offered)
            (slopes,) = torch.autograd.grad(losses.sum(), log_pi, materialize_grads=True)
            found = [
                torch.as_tensor(x).detach().float() for x in (losses, slopes, *metrics.values())
            ]
            return [x[:24] if x.shape == (count,) else x for x in found]

        pairs = zip(on(24), on(64), strict=True)
        return all(x.shape == y.shape and x.allclose(y, 1e-4, 1e-6) for x, y in pairs)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


class Estimator(_Component):
    """Whole numbers among its settings arrive as ints, so that they can count steps."""

    def __init__(
        self,
        function: Function,
        settings: Advantage,
        numbers: Mapping[str, Tensor],
        group_size: int | None = None,
    ) -> None:
        super().__init__("advantage", function, settings, numbers)
        self.compares_episodes = "group_size" in self.takes[2:]  # Then there is no critic.
        if self.compares_episodes:
            if not group_size or group_size < 2:
                raise UserError(
                    f"advantage={settings.name} compares the episodes of a group, so it needs "
                    "recipe=groups, with a rollout.group_size of at least 2."
                )
            self.fixed["group_size"] = group_size
        self.fixed |= {key: x for key, x in settings.settings.items() if type(x) is int}
        self.numbers = {key: x for key, x in self.numbers.items() if key not in self.fixed}
        self.gamma, self.temperature = numbers["gamma"], numbers["entropy.temperature"]
        self.asks_for_q = "q" in self.takes[2:] and "q" not in settings.settings

    def forward(self, steps: Steps, q: Tensor | None = None) -> Estimate:
        """`q` is a Q critic's value of each step's action, for a function that asks for it."""
        settings = self.settings()
        if self.asks_for_q:
            if q is None:
                raise UserError("This estimator needs a Q critic, and there is none here.")
            settings["q"] = q.clone()
        if "lambda" in settings and "lam" in self.takes:  # Python reserves the word.
            settings["lam"] = settings.pop("lambda")
        if self.function is advantages.retrace and settings.pop("cap", False):
            # The cap rests on rewards of at most 1, which entropy in the reward breaks.
            settings["cap"] = torch.where(self.temperature > 0, torch.inf, 1 / (1 - self.gamma))
        estimate = self.function(Steps(*(x.clone() for x in steps)), self.gamma.clone(), **settings)
        shapes = (
            [getattr(x, "shape", None) for x in estimate] if isinstance(estimate, tuple) else []
        )
        if shapes != [steps.reward.shape] * 2:
            raise UserError(
                "The estimator should return Estimate(advantage, target), shaped like the reward."
            )
        return Estimate(*(x.to(steps.reward.dtype) for x in estimate))
