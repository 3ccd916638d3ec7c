"""A run's settings, validated and frozen. conf/ holds the defaults; this holds the rules."""

import math
import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from statewise.bundled_rules import BUNDLED_ESTIMATORS, checked_if_bundled
from statewise.files import flatten
from statewise.setting import BUDGET_KEYS, DIGESTS, key_of, setting_of
from statewise.validation import Count, NonNegative, Plain, Positive, Real, Section, Share, Whole

REMEMBERING = ("gru", "transformer")  # The stock networks that have memory.
MAX_WIDTH = 8192
MAX_GENERATIONS = 10_000_000

# Settings that may differ between the members of a population, beside its components' numbers.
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
    "optimizer.weight_decay",
    "policy.sigma.init",
    "policy.sigma.min",
    "policy.sigma.max",
    "schedule.lr",
    "schedule.margin",
    "update.target_kl",
    "update.reference_kl",
)


class Cost(Section):
    """For a task that is usually scored by its cost, which is `offset` minus the return."""

    offset: Real
    optimum: Real | None = None


class Env(Section):
    name: str
    target: str | None = Field(None, alias="_target_")  # A TensorEnv; without one, Gymnasium's id.
    id: str | None = None
    vector: Literal["gymnasium", "envpool", "tokens"] | None = None  # What steps all the copies.
    file: str | None = None
    digest: str | None = None  # Of the user's file or code: an edit is a changed setting.
    kwargs: dict[str, Plain] = Field({})
    wrappers: list[str | dict[str, Plain]] = Field([])
    score_range: tuple[Real, Real] | None = None
    cost: Cost | None = None

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.target is None and not self.id and self.vector != "tokens":
            raise ValueError(f"env={self.name} needs env.id, such as env.id=CartPole-v1")
        if self.vector and (own := sorted({"num_envs", "batch_size", "seed"} & self.kwargs.keys())):
            raise ValueError(f"env.kwargs.{own[0]} cannot be set: use rollout.envs and seed")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("env.score_range should be [a poor score, a higher, good score]")
        return self

    @property
    def label(self) -> str:
        return f"env.id={self.id}" if self.id else f"env={self.name}"


class Component(Section):
    """A function or class, named by `_target_`. Every other key is one of its settings."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Plain]

    name: str
    target: str = Field(alias="_target_")
    digest: str | None = None  # Of its code: an edit is a changed setting.

    @model_validator(mode="before")
    @classmethod
    def _checked_if_bundled(cls, data: Any) -> Any:
        return checked_if_bundled(cls.__name__.lower(), data)

    @model_validator(mode="after")
    def _finite(self) -> Self:
        for key, value in self.numbers.items():
            if not math.isfinite(value):
                section = type(self).__name__.lower()
                raise ValueError(f"{section}.{key}={value} is not valid: it should be finite")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key != "_partial_"}

    @property
    def numbers(self) -> dict[str, float]:
        """The settings that may differ between the members of a population."""
        return {key: float(x) for key, x in self.settings.items() if type(x) in (int, float)}


class Loss(Component):
    """An objective function, or an algorithm class."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        for name, first in self.state.items():
            values = first if isinstance(first, list) else [first]
            if not all(type(x) in (int, float) and math.isfinite(x) for x in values):
                raise ValueError(
                    f"loss.state.{name}={first} is not valid: it should be a number or a list"
                )
        if "margin" in self.settings and not self.numbers.get("margin", 0) > 0:
            margin = self.settings["margin"]
            raise ValueError(f"loss.margin={margin} is not valid: it should be a number above 0")
        return self

    @property
    def state(self) -> dict[str, float | list[float]]:
        """The first values of the run's own tensors. A `state` that is no mapping is a setting."""
        state = (self.model_extra or {}).get("state")
        return state if isinstance(state, dict) else {}

    @property
    def settings(self) -> dict[str, Any]:
        settings = super().settings
        if isinstance(settings.get("state"), dict):
            del settings["state"]
        return settings


class Advantage(Component):
    """An estimator of advantages."""

    @property
    def numbers(self) -> dict[str, float]:
        numbers = super().numbers
        if self.target.startswith(BUNDLED_ESTIMATORS):
            numbers.pop("n", None)
        return numbers


class Replaceable(Section):
    """A stock part, unless `_target_` names a class to build in its place with `kwargs`."""

    target: str | None = Field(alias="_target_")
    kwargs: dict[str, Plain]
    digest: str | None


class Network(Replaceable):
    width: Annotated[Count, Field(le=MAX_WIDTH)]
    depth: Annotated[Whole, Field(le=64)]
    activation: Literal["relu", "tanh", "gelu", "silu", "elu"]
    layer_norm: bool
    init: Literal["uniform", "orthogonal"]
    convolutions: list[list[Count]] | None  # For images: each layer's filters, kernel and stride.

    @model_validator(mode="after")
    def _in_threes(self) -> Self:
        if self.convolutions is not None and {len(layer) for layer in self.convolutions} != {3}:
            raise ValueError(
                f"{type(self).__name__.lower()}.convolutions should list layers as "
                "[filters, kernel, stride], such as [[16, 3, 1]]"
            )
        return self


class Sigma(Section):
    init: Positive
    min: Positive | None
    max: Positive | None
    log: bool
    state_dependent: bool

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
    squash: Literal["none", "sin", "tanh", "sample"]
    masks: bool  # Whether it keeps to any action masks that the environment gives.
    scale_actions: bool  # Whether it acts in units in which finite bounds are -1 and 1.
    sigma: Sigma


class Critic(Network):
    weight: NonNegative
    gain_rate: Share
    shared: bool  # Whether it is further outputs of the policy's network.


class Rollout(Section):
    envs: Count
    steps: Count
    group_size: Count | None  # If set, each trajectory is one episode, and so many share a start.


class Replay(Section):
    """It counts `transitions`, and else trajectories."""

    size: Whole
    sample: Whole
    prefill: bool
    transitions: bool
    warmup: Whole
    n_step: Annotated[Count, Field(le=100)]


class Update(Section):
    epochs: Count
    minibatches: Count | None
    recompute: bool
    advantages: Literal["raw", "scaled", "standardized"]
    target_kl: Positive | None
    sequence_steps: Count
    average: Literal["steps", "episodes", "longest"]
    reference_kl: NonNegative | None


class Optimizer(Replaceable):
    lr: Positive
    eps: Positive
    max_grad_norm: Positive | None
    weight_decay: NonNegative


class Schedule(Section):
    lr: NonNegative
    margin: NonNegative


class Normalize(Section):
    observations: bool
    rewards: bool
    epsilon: NonNegative


class Entropy(Section):
    bonus: NonNegative
    temperature: NonNegative


class Eval(Section):
    every: Count | None
    episodes: Annotated[Count, Field(le=100_000)]
    max_steps: Count
    seed: Whole
    labels: bool
    sample: bool


class EarlierBudget(Section):
    """A budget that a run had before it was extended, and how far it had trained by then."""

    generations: Count
    until: Count


class Digests(Section):
    """Fingerprints of what the keys of these names refer to."""

    wrappers: str | None
    callbacks: str | None
    init_from: str | None


class Checkpoint(Section):
    seconds: NonNegative | None


class Wandb(Section):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None

    @property
    def switches(self) -> dict[str, str]:
        """The environment variables of every process in which statewise imports W&B.

        Unless it is silent, W&B asks its host for the user's name, and can hang if that is down.
        """
        return {"WANDB_MODE": self.mode, "WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}


class Spec(Section):
    """One setting and one seed."""

    env: Env
    loss: Loss
    advantage: Advantage
    recipe: str
    network: Literal["auto", "mlp", "cnn", "gru", "transformer"]
    seed: Annotated[Whole, Field(lt=2**63)]
    total_steps: Count | None
    generations: Count | None
    earlier_budgets: list[EarlierBudget]
    init_from: str | None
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
    callbacks: dict[str, dict[str, Plain]]
    digests: Digests
    per_seed: dict[str, Plain]  # The keys that were given in terms of ${seed}, as they were given.
    device: str
    backend: Literal["auto", "torch"]
    output_dir: str | None
    workers: Annotated[Whole, Field(le=1024)] | None
    checkpoint: Checkpoint
    wandb: Wandb
    logger: dict[str, Plain] | None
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
        ends = [earlier.until for earlier in self.earlier_budgets]
        too_far = any(x.until > min(x.generations, self.budget) for x in self.earlier_budgets)
        if too_far or ends != sorted(set(ends)):
            raise ValueError("In earlier_budgets, `until` should rise, and stay within each budget")
        built = {f"callbacks.{name}": callback for name, callback in self.callbacks.items()}
        for key, mapping in (built | {"logger": self.logger}).items():
            if mapping is not None and not isinstance(mapping.get("_target_"), str):
                raise ValueError(f"{key} needs a _target_: the dotted path of its class")
        if self.replay.sample > self.replay.size:
            raise ValueError(
                f"replay.sample={self.replay.sample} is more than replay.size={self.replay.size}"
            )
        self._check_groups()
        if self.replay.transitions:
            self._check_transitions()
        elif self.replay.warmup or self.replay.n_step > 1:
            raise ValueError("replay.warmup and replay.n_step are for recipe=off_policy")
        elif self.minibatches > self.units:
            raise ValueError(
                f"update.minibatches={self.minibatches} is more than the {self.units} "
                f"{'trajectories' if self.update.recompute else 'steps'} in a generation"
            )
        return self

    def _check_groups(self) -> None:
        size, update = self.rollout.group_size, self.update
        if size is None:
            for key, is_set in (
                (f"env={self.env.name}", self.env.vector == "tokens"),
                ("network=transformer", self.network == "transformer"),
                (f"update.average={update.average}", update.average != "steps"),
                ("update.reference_kl", update.reference_kl is not None),
            ):
                if is_set:
                    raise ValueError(
                        f"{key} needs whole episodes, which an objective gets with recipe=groups. "
                        f"This is loss={self.loss.name} with recipe={self.recipe}"
                    )
            return
        if self.rollout.envs % size:
            raise ValueError(
                f"rollout.envs={self.rollout.envs} is no multiple of rollout.group_size={size}"
            )
        if self.replay.sample or update.recompute:
            raise ValueError(
                "Groups are reused by update.epochs and update.minibatches, and take neither "
                "replay nor update.recompute"
            )
        if self.criterion == "average":
            raise ValueError("criterion=average is for endless tasks, and groups hold episodes")
        if self.env.vector in ("gymnasium", "envpool"):
            raise ValueError("A vectorised simulator cannot start a group alike. Use env=gym")
        if self.env.vector == "tokens" and not self.policy.masks:
            raise ValueError(f"env={self.env.name} needs policy.masks=true")

    def _check_transitions(self) -> None:
        replay, steps = self.replay, self.steps_per_generation
        if replay.prefill:
            raise ValueError("replay.prefill is for trajectories. Transitions have replay.warmup")
        if not replay.sample:
            raise ValueError("replay.sample is the size of a minibatch, so it cannot be 0")
        if replay.size < steps:
            raise ValueError(f"replay.size={replay.size} is less than a generation's {steps} steps")
        if replay.warmup >= self.budget * steps:
            raise ValueError(
                f"replay.warmup={replay.warmup} would take all the {self.budget * steps:,} steps "
                "of the budget, and nothing would be learned"
            )

    @property
    def steps_per_generation(self) -> int:
        return self.rollout.envs * self.rollout.steps

    @property
    def budget(self) -> int:
        """Generations to train: `total_steps` is rounded up to whole ones."""
        return self.generations or -(-(self.total_steps or 0) // self.steps_per_generation)

    def budget_at(self, generation: int) -> int:
        """The budget that was in force for this generation, counted from 0."""
        for earlier in self.earlier_budgets:
            if generation < earlier.until:
                return earlier.generations
        return self.budget

    def progress(self, generation: int) -> float:
        """The share of that budget that was spent before this generation. Schedules follow it."""
        return generation / self.budget_at(generation)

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
        """In each pass. By default there is one for each trajectory, or for each new transition."""
        if self.replay.transitions:
            return self.update.minibatches or self.steps_per_generation
        return self.update.minibatches or self.rollout.envs + self.replay.sample

    @property
    def sequence_steps(self) -> int:
        """How far memory is unrolled: the most, up to update.sequence_steps, that fits evenly."""
        steps = self.rollout.steps
        return next(
            x for x in range(min(self.update.sequence_steps, steps), 0, -1) if not steps % x
        )

    @cached_property
    def tree(self) -> dict[str, Any]:
        """The settings as config.yaml holds them."""
        tree = self.model_dump()
        if self.env.score_range:
            tree["env"]["score_range"] = list(self.env.score_range)
        return tree

    @property
    def resolved(self) -> dict[str, Any]:
        """The same, with no record of which values came from the seed."""
        return self.tree | {"per_seed": {}}

    @cached_property
    def flat(self) -> dict[str, Any]:
        return flatten(self.tree)

    @cached_property
    def numbers(self) -> dict[str, float]:
        """This member's value for each batched setting that is switched on."""
        numbers = {key: self.flat[key] for key in BATCHED if self.flat.get(key) is not None}
        numbers |= {f"loss.{key}": value for key, value in self.loss.numbers.items()}
        numbers |= {f"advantage.{key}": value for key, value in self.advantage.numbers.items()}
        return numbers | {"gamma": self.discount}

    @cached_property
    def shape(self) -> str:
        """Equal for runs that can train as one population."""
        shared = setting_of(self.resolved, ignoring=["loss.name"])
        for key in shared:
            if key in self.numbers or key.startswith("loss.state."):
                shared[key] = "batched"
        return key_of(shared)

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """The dotted settings that a continued run must keep."""
        return setting_of(self.resolved, BUDGET_KEYS + DIGESTS) | {"seed": self.seed}

    @cached_property
    def fixed_key(self) -> str:
        return key_of(self.fixed)

    def replace(self, **changes: Any) -> "Spec":
        return Spec.parse(self.tree | changes)
