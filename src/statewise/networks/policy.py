"""A policy: from observations to a distribution over actions."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from statewise import spec
from statewise.networks.actions import Bounds, to_env
from statewise.networks.distributions import Categorical, Distribution, Gaussian, Mixed
from statewise.networks.network import CRITIC_GAIN, POLICY_GAIN, Kind, Network
from statewise.networks.normalizer import Normalizer
from statewise.networks.spaces import Layout

LOG_STD_LIMIT = 20  # Either way, for a sigma that depends on the state and has no bounds.


class Policy(nn.Module):
    """It takes observations that `normalizer` has been applied to. `to_env` takes its actions.

    Its network's outputs are the logits, the means, any changes of log sigma, and then the
    `critic_outputs` of a critic that shares it.
    """

    std_bounds: Tensor

    def __init__(
        self,
        kind: Kind,
        settings: spec.Policy,
        layout: Layout,
        normalizer: Normalizer,
        rng: np.random.Generator,
        critic_outputs: int = 0,
    ) -> None:
        super().__init__()
        action, sigma = layout.action, settings.sigma
        self.counts, self.reals, self.size = action.counts, action.reals, action.size
        self.kind, self.masked, self.squash = kind, layout.masked, settings.squash
        self.normalizer, self.critic_outputs = normalizer, critic_outputs
        self.state_dependent = sigma.state_dependent and bool(self.reals)
        self.outputs = action.features + (self.reals if self.state_dependent else 0)
        gains = [POLICY_GAIN] * self.outputs + [CRITIC_GAIN] * critic_outputs
        self.network = Network("policy", kind, settings, layout.observation, gains, rng)
        self.to_env = to_env(action, settings.scale_actions, settings.squash == "sample")
        if not self.reals:
            return
        # The paper learns sigma itself, and PPO its logarithm. Only one of the two is a parameter.
        self.learns_log = sigma.log
        self.has_std_bounds = bool(sigma.min or sigma.max)
        first = torch.full([self.reals], math.log(sigma.init) if sigma.log else sigma.init)
        self.register_parameter("log_std" if sigma.log else "std", nn.Parameter(first))
        bounds = [sigma.min or math.exp(-LOG_STD_LIMIT), sigma.max or math.exp(LOG_STD_LIMIT)]
        self.register_buffer("std_bounds", torch.tensor(bounds))

    @property
    def bounds(self) -> Bounds:
        """Those of the continuous part of an action."""
        return next(x for x in self.to_env.modules() if isinstance(x, Bounds))

    def forward(self, observation: Tensor) -> Distribution:
        return self.distribution(self.network(observation), observation)

    def step(self, observation: Tensor, state: Tensor | None) -> tuple[Distribution, Tensor | None]:
        """The same for a network that may have memory, with its next state."""
        outputs, state = self.network.step(observation, state)
        return self.distribution(outputs, observation), state

    def distribution(self, outputs: Tensor, observation: Tensor) -> Distribution:
        """From the network's outputs. Any action mask is the end of the observation."""
        logits = sum(self.counts)
        if self.critic_outputs:
            outputs = outputs[..., : self.outputs]
        if not self.counts:
            return self._gaussian(outputs)
        mask = observation[..., -logits:] > 0.5 if self.masked else None
        if not self.reals:
            return Categorical.of(outputs, self.counts, mask)
        choices = Categorical.of(outputs[..., :logits], self.counts, mask)
        return Mixed(choices, self._gaussian(outputs[..., logits:]))

    def has_choice(self, observation: Tensor) -> Tensor:
        """False where the mask leaves only one action."""
        if self.reals or not self.masked:
            return torch.ones_like(observation[..., 0], dtype=torch.bool)
        return (observation[..., -sum(self.counts) :] > 0.5).sum(-1) > len(self.counts)

    def _gaussian(self, outputs: Tensor) -> Gaussian:
        std: Tensor
        log_std: Tensor
        if self.learns_log:
            log_std = self.get_parameter("log_std")
            std = log_std.exp()
        else:
            std = self.get_parameter("std")
            log_std = std.log()
        if self.state_dependent:  # The network moves it from the learned value.
            outputs, change = outputs.chunk(2, -1)
            log_std = (log_std + change).clamp(*self.std_bounds.log())
            std = log_std.exp()
        if self.squash in ("sin", "tanh"):
            outputs = self.bounds.squash(outputs, self.squash)
        return Gaussian(outputs, std, log_std)

    def noise(self, rng: np.random.Generator, *shape: int) -> Tensor:
        """What `sample` needs for this many actions: uniform for choices, and else normal."""
        uniform = rng.random((*shape, len(self.counts)), np.float32)
        normal = rng.standard_normal((*shape, self.reals), np.float32)
        return torch.from_numpy(np.concatenate([uniform, normal], -1))

    @torch.no_grad()
    def set_std(self, std: float) -> None:
        if self.learns_log:
            self.get_parameter("log_std").fill_(math.log(std))
        else:
            self.get_parameter("std").fill_(std)

    @torch.no_grad()
    def clip_std(self) -> None:
        """Put sigma back between policy.sigma.min and policy.sigma.max."""
        if not (self.reals and self.has_std_bounds):
            return
        if self.learns_log:
            self.get_parameter("log_std").clamp_(*self.std_bounds.log())
        else:
            self.get_parameter("std").clamp_(*self.std_bounds)


class SharedCritic(nn.Module):
    """A critic that is the last outputs of the policy's network."""

    state_size = 0  # Any memory is the policy's.

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self.first = policy.network, policy.outputs

    def forward(self, observation: Tensor) -> Tensor:
        return self.network(observation)[..., self.first :]
