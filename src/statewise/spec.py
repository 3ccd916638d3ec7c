"""A run's settings, validated and frozen. conf/ holds the defaults; this holds the rules."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from statewise.errors import UserError
from statewise.files import flatten
from statewise.plugins import locate
from statewise.validation import Count, NonNegative, Positive, Real, Section, Share, Whole

MAX_WIDTH = 8192
MAX_GENERATIONS = 10_000_000

# Settings that may differ between the members of a population, beside the objective's numbers.
BATCHED = (
    "gamma",
    "advantage.lambda",
    "advantage.rho_bar",
    "advantage.c_bar",
    "entropy.bonus",
    "entropy.temperature",
    "critic.weight",
    "critic.gain_rate",
    "optimizer.lr",
    "optimizer.eps",
    "optimizer.max_grad_norm",
    "policy.sigma.init",
    "policy.sigma.min",
    "policy.sigma.max",
    "schedule.lr",
    "schedule.margin",
    "update.target_kl",
)

# Settings that say where and how a run is carried out, and are no part of what it is.
OPERATIONAL = ("output_dir", "workers", "checkpoint", "wandb", "labels")

DPG = "dpg"
TENSORS = ("log_pi", "log_mu", "advantage")


class Env(Section):
    name: str
    target: str | None = Field(None, alias="_target_")  # A TensorEnv; without one, Gymnasium's id.
    id: str | None = None
    file: str | None = None
    digest: str | None = None  # Of the user's file or code: an edit is a changed setting.
    kwargs: dict[str, JsonValue] = Field({})
    wrappers: list[str | dict[str, JsonValue]] = Field([])
    score_range: tuple[Real, Real] | None = None

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.target is None and not self.id:
            raise ValueError(f"env={self.name} needs env.id, such as env.id=CartPole-v1")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("env.score_range should be [a poor score, a higher, good score]")
        return self


class Loss(Section):
    """Any other key is passed to the objective. Numbers among them are batched."""

    model_config = ConfigDict(extra="allow")

    name: str
    target: str = Field(alias="_target_")
    digest: str | None = None

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        for key, value in self.numbers.items():
            if not math.isfinite(value):
                raise ValueError(f"loss.{key}={value} is not valid: it should be finite")
        if "margin" in self.settings and not self.numbers.get("margin", 0) > 0:
            margin = self.settings["margin"]
            raise ValueError(f"loss.margin={margin} is not valid: it should be a number above 0")
        if self.target == DPG and not 0 < self.numbers.get("polyak", 0) <= 1:
            raise ValueError("loss.polyak should be above 0 and at most 1")
        if self.target == DPG and not self.numbers.get("policy_lr_scale", 0) > 0:
            raise ValueError("loss.policy_lr_scale should be above 0")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key != "_partial_"}

    @property
    def numbers(self) -> dict[str, float]:
        return {key: float(x) for key, x in self.settings.items() if type(x) in (int, float)}

    def objective(self) -> Callable[..., Any]:
        """The function, with its fixed settings bound: call it with the tensors and `numbers`."""
        fixed = {key: x for key, x in self.settings.items() if key not in self.numbers}
        function = locate(self.target, "loss._target_")
        if inspect.isclass(function) or not callable(function):
            raise UserError(f"loss._target_: '{self.target}' should be a function.")
        for name, expected in zip(inspect.signature(function).parameters, TENSORS, strict=False):
            if name in (*TENSORS, *self.settings) and name != expected:
                raise UserError(
                    f"{self.target} should take {', '.join(TENSORS)} first, in that order."
                )
        return partial(function, **fixed)


class Advantage(Section):
    name: Literal["retrace", "vtrace", "gae", "td", "n_step"]
    lam: Share | None = Field(None, alias="lambda")
    cap: bool | None = None
    rho_bar: Positive | None = None
    c_bar: Positive | None = None
    n: Annotated[Count, Field(le=1000)] | None = None


class Network(Section):
    width: Annotated[Count, Field(le=MAX_WIDTH)]
    depth: Annotated[Whole, Field(le=64)]
    activation: Literal["relu", "tanh"]
    init: Literal["uniform", "orthogonal"]


class Sigma(Section):
    init: Positive
    min: Positive | None
    max: Positive | None
    log: bool

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not (self.min or 0) <= self.init <= (self.max or math.inf):
            raise ValueError(
                f"policy.sigma.init={self.init} should lie between "
                f"policy.sigma.min={self.min} and policy.sigma.max={self.max}"
            )
        if not self.log and self.min is None:
            raise ValueError("policy.sigma.log=false needs a policy.sigma.min above 0")
        return self


class Policy(Network):
    squash: Literal["none", "sin", "tanh"]
    sigma: Sigma


class Critic(Network):
    weight: NonNegative
    gain_rate: Share


class Rollout(Section):
    envs: Count
    steps: Count


class Replay(Section):
    size: Whole
    sample: Whole
    prefill: bool


class Update(Section):
    epochs: Count
    minibatches: Count | None
    recompute: bool
    advantages: Literal["raw", "scaled", "standardized"]
    target_kl: Positive | None


class Optimizer(Section):
    lr: Positive
    eps: Positive
    max_grad_norm: Positive | None


class Schedule(Section):
    lr: NonNegative
    margin: NonNegative


class Normalize(Section):
    observations: bool
    rewards: bool


class Entropy(Section):
    bonus: NonNegative
    temperature: NonNegative


class Eval(Section):
    every: Count | None
    episodes: Annotated[Count, Field(le=100_000)]
    max_steps: Count
    seed: Whole
    labels: bool


class Checkpoint(Section):
    seconds: NonNegative | None


class Wandb(Section):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None


class Spec(Section):
    """One setting and one seed."""

    env: Env
    loss: Loss
    advantage: Advantage
    recipe: str
    seed: Annotated[Whole, Field(lt=2**63)]
    total_steps: Count | None
    generations: Count | None
    gamma: Share
    criterion: Literal["discounted", "total", "average"]
    state_weighting: Literal["uniform", "discounted"]
    entropy: Entropy
    rollout: Rollout
    replay: Replay
    update: Update
    policy: Policy
    critic: Critic
    optimizer: Optimizer
    schedule: Schedule
    normalize: Normalize
    eval: Eval
    device: str
    backend: Literal["auto", "torch"]
    output_dir: str | None
    workers: Annotated[Whole, Field(le=1024)] | None
    checkpoint: Checkpoint
    wandb: Wandb
    labels: dict[str, str | int] = Field({})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.total_steps is None) == (self.generations is None):
            raise ValueError("Give one budget: total_steps or generations")
        if not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise ValueError(f"device={self.device} is not valid: it should be cpu, cuda or cuda:N")
        if self.budget > MAX_GENERATIONS:
            raise ValueError(
                f"The budget is {self.budget:,} generations; the limit is {MAX_GENERATIONS:,}"
            )
        if self.replay.sample > self.replay.size:
            raise ValueError(
                f"replay.sample={self.replay.sample} is more than replay.size={self.replay.size}"
            )
        if self.minibatches > self.units:
            raise ValueError(
                f"update.minibatches={self.minibatches} is more than the {self.units} "
                f"{'trajectories' if self.update.recompute else 'steps'} in a generation"
            )
        if self.loss.target == DPG:
            for key in ("entropy.bonus", "entropy.temperature", "update.target_kl", "eval.labels"):
                if self.flat[key]:
                    raise ValueError(f"{key} has no meaning for the deterministic loss=dpg")
        return self

    @property
    def steps_per_generation(self) -> int:
        return self.rollout.envs * self.rollout.steps

    @property
    def budget(self) -> int:
        """Generations to train: `total_steps` is rounded up to whole ones."""
        return self.generations or -(-(self.total_steps or 0) // self.steps_per_generation)

    @property
    def discount(self) -> float:
        return self.gamma if self.criterion == "discounted" else 1.0

    @property
    def units(self) -> int:
        """How many things an epoch shuffles: whole trajectories if advantages are recomputed."""
        trajectories = self.rollout.envs + self.replay.sample
        return trajectories if self.update.recompute else trajectories * self.rollout.steps

    @property
    def minibatches(self) -> int:
        return self.update.minibatches or self.rollout.envs + self.replay.sample

    @cached_property
    def tree(self) -> dict[str, Any]:
        """The settings as config.yaml holds them."""
        tree = self.model_dump(mode="json")
        tree["advantage"] = {key: x for key, x in tree["advantage"].items() if x is not None}
        return tree

    @cached_property
    def flat(self) -> dict[str, Any]:
        return flatten(self.tree)

    @cached_property
    def numbers(self) -> dict[str, float]:
        """This member's value for each batched setting that is switched on."""
        numbers = {key: self.flat[key] for key in BATCHED if self.flat.get(key) is not None}
        numbers |= {f"loss.{key}": value for key, value in self.loss.numbers.items()}
        return numbers | {"gamma": self.discount}

    @cached_property
    def shape(self) -> str:
        """Equal for runs that can train as one population."""
        shared = {
            key: "batched" if key in self.numbers else value
            for key, value in identity(self.flat).items()
            if key not in ("seed", "loss.name")
        }
        return json.dumps(shared, sort_keys=True)

    def replace(self, **changes: Any) -> "Spec":
        return Spec.parse(self.tree | changes)


def identity(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings that decide a run's result."""
    return {key: value for key, value in flat.items() if key.split(".")[0] not in OPERATIONAL}
