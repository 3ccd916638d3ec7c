"""Builds an algorithm's parts as a run's settings describe them."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from statewise.algorithms.optimizers import Adam, Optimizer, TorchOptimizer
from statewise.algorithms.prediction import PolicyAndCritic
from statewise.algorithms.rewards import Rewards
from statewise.components import Estimator, Function, Objective, locate_function
from statewise.errors import UserError
from statewise.networks.leaves import Leaf
from statewise.networks.network import CRITIC_GAIN, Kind, Network
from statewise.networks.normalizer import observation_normalizer
from statewise.networks.policy import Policy, SharedCritic
from statewise.networks.spaces import Layout
from statewise.spec import Spec
from statewise.streams import stream


class Setup:
    """An algorithm takes what it needs from this in `__init__`, and does not keep it.

    `hyperparameters` has the run's numbers as tensors, by dotted key, and `progress`. Read numbers
    from there and not from `spec`: schedules then apply, and runs share their compiled code.
    """

    def __init__(self, spec: Spec, layout: Layout, hyperparameters: dict[str, Tensor]) -> None:
        self.spec, self.layout, self.hyperparameters = spec, layout, hyperparameters
        active = _normalized_features(spec, layout)
        normalizer = observation_normalizer(layout, active, spec.normalize.epsilon)
        shared = self._critic_outputs(self._estimator()) if spec.critic.shared else 0
        self._kind = Kind(spec.network, context=spec.rollout.steps)
        rng = stream(spec.seed, "policy")
        self.policy = Policy(self._kind, spec.policy, layout, normalizer, rng, shared)
        self.policy.to(spec.device)
        self.rewards = Rewards(spec, hyperparameters).to(spec.device)
        self._critic_rng = stream(spec.seed, "critic")
        self.has_objective = False
        # Why keys have no effect, by their prefix. Asking for a part takes its entry away.
        self.unused = {
            "advantage": f"loss={spec.loss.name} uses no estimator",
            "critic": f"loss={spec.loss.name} has no critic",
            "optimizer": f"loss={spec.loss.name} makes its own optimiser",
        }
        if not layout.has_images:
            for section, network in (("policy", spec.policy), ("critic", spec.critic)):
                self.unused[f"{section}.convolutions"] = "the observation has no image"
                if not network.depth:
                    self.unused[f"{section}.layer_norm"] = (
                        f"{section}.depth=0 leaves no hidden layer"
                    )
        self.unused["update.sequence_steps"] = "no network has memory that is unrolled"
        if spec.init_from:
            self.unused["policy.sigma.init"] = "sigma comes from init_from"
        if not layout.action.reals:
            keys = ("policy.sigma", "policy.squash", "policy.scale_actions")
            self.unused |= dict.fromkeys(keys, "the actions are discrete")

    def critic(self, outputs: int = 1, takes_action: bool = False) -> Network | SharedCritic:
        """A new network each time. With `takes_action`, the action follows the features."""
        self.unused.pop("critic", None)
        spec, leaves = self.spec, self.layout.observation
        if spec.critic.shared:
            if takes_action or outputs != self.policy.critic_outputs:
                raise UserError(f"critic.shared=true does not suit loss={spec.loss.name}.")
            return SharedCritic(self.policy)
        if takes_action:
            leaves = _with_action(self.layout)
        gains = [CRITIC_GAIN] * outputs
        network = Network("critic", self._kind, spec.critic, leaves, gains, self._critic_rng)
        return network.to(spec.device)

    def policy_and_critic(self, estimator: Estimator) -> PolicyAndCritic:
        """The policy with the critic that this estimator needs. Either may have memory."""
        spec, window = self.spec, self.spec.sequence_steps
        outputs = self._critic_outputs(estimator)
        critic = self.critic(outputs) if outputs else None
        both = PolicyAndCritic(self.policy, critic, estimator.asks_for_q, window)
        if critic is None:
            self.unused["critic"] = f"advantage={spec.advantage.name} needs no critic"
        if both.state_sizes.keys() - both.unrecorded:
            del self.unused["update.sequence_steps"]
            if 2 * window < min(spec.update.sequence_steps, spec.rollout.steps):
                raise UserError(
                    f"rollout.steps={spec.rollout.steps} divides only into sequences of {window}. "
                    f"Make it a multiple of update.sequence_steps={spec.update.sequence_steps}."
                )
        return both

    def _critic_outputs(self, estimator: Estimator) -> int:
        if estimator.compares_episodes:
            return 0
        if not estimator.asks_for_q:
            return 1
        self.needs_one_choice(f"advantage={self.spec.advantage.name}")
        return self.layout.action.features

    def needs_one_choice(self, who: str) -> None:
        action, env = self.layout.action, self.spec.env
        if action.reals or len(action.counts) != 1:
            found = "continuous ones" if action.reals else f"{len(action.counts)} of them"
            raise UserError(f"{who} needs one Discrete action, and {env.label} has {found}.")

    def objective(self, function: Function | None = None) -> Objective:
        """`function`, or else `loss._target_`, with the settings and the state under `loss`."""
        function = function or locate_function("loss", self.spec.loss)
        self.has_objective = True
        return Objective(function, self.spec.loss, self.hyperparameters)

    def estimator(self) -> Estimator:
        self.unused.pop("advantage", None)
        return self._estimator()

    def _estimator(self) -> Estimator:
        function = locate_function("advantage", self.spec.advantage)
        return Estimator(
            function, self.spec.advantage, self.hyperparameters, self.spec.rollout.group_size
        )

    def optimizer(self, *parts: nn.Module | Tensor, lr_scale: Tensor | None = None) -> Optimizer:
        """One optimiser for these modules and parameters, whose gradients are clipped together."""
        self.unused.pop("optimizer", None)
        groups = (part.parameters() if isinstance(part, nn.Module) else [part] for part in parts)
        weights = list(dict.fromkeys(x for group in groups for x in group))
        scale = torch.ones((), device=self.spec.device) if lr_scale is None else lr_scale
        if not self.spec.optimizer.target:
            return Adam(weights, self.hyperparameters, scale)
        optimizer = TorchOptimizer(weights, self.hyperparameters, scale, self.spec.optimizer)
        self.unused |= optimizer.unused
        return optimizer


def _with_action(layout: Layout) -> list[Leaf]:
    """One flat vector or, to keep images whole, a Tuple of the observation and the action."""

    def vector(path: list[str | int], size: int) -> Leaf:
        return Leaf(path, [size], "float32", [-math.inf] * size, [math.inf] * size)

    if not layout.has_images:
        return [vector([], layout.features + layout.action.size)]
    leaves = [replace(leaf, path=[0, *leaf.path]) for leaf in layout.observation]
    return [*leaves, vector([1], layout.action.size)]


def _normalized_features(spec: Spec, layout: Layout) -> list[bool]:
    """A mask must stay as it is. So must choices for a user's module, which gets their values."""
    own_module = spec.policy.target or spec.critic.target
    active = []
    for leaf in layout.observation:
        active += [spec.normalize.observations and not (leaf.counts and own_module)] * leaf.features
    return active + [False] * (layout.row_features - layout.features)
