"""A stochastic policy and a critic of values, learning by any objective and estimator.

With the hinge and Retrace this is Algorithm 1 of Hu et al. With no replay, and advantages
estimated once for each generation, the same lines are PPO.
"""

import torch
from torch import Tensor

from statewise.advantages import Steps
from statewise.algorithms import diagnostics
from statewise.algorithms.algorithm import Algorithm
from statewise.algorithms.batch import Batch
from statewise.algorithms.setup import Setup
from statewise.components import Function
from statewise.rows import Episodes


class ActorCritic(Algorithm):
    def __init__(self, setup: Setup, objective: Function | None = None) -> None:
        super().__init__(setup)
        self.rewards = setup.rewards
        self.estimator = setup.estimator()
        self.predict = setup.policy_and_critic(self.estimator)
        self.critic, self.state_sizes = self.predict.critic, self.predict.state_sizes
        self.unrecorded_states = self.predict.unrecorded
        self.objective = setup.objective(objective)
        self.optimizer = setup.optimizer(*filter(None, (self.policy, self.critic)))
        self.advantages = setup.spec.update.advantages
        self.whole_trajectories = "episode" in self.objective.asks_for
        # Estimating once, from fresh steps alone, needs no second look at the policy.
        self.pi_is_mu = not (setup.spec.update.recompute or setup.spec.replay.sample)

    def act(self, observation: Tensor, noise: Tensor, **states: Tensor) -> dict[str, Tensor]:
        """mu is the policy as it is now, when it acts. `states` are those of any memory."""
        mu, states = self.predict.step(observation, states)
        action = mu.sample(noise)
        step = {"action": action, "log_mu": mu.log_prob(action), **states}
        if "kl" in self.objective.asks_for:
            step["mu"] = mu.parameters()
        return step

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """Each step's advantage, and the value that the critic should have given it."""
        now = self.predict(batch)
        log_pi = batch.log_mu if self.pi_is_mu else now.pi.log_prob(batch.action)
        # Entropy inside the reward reaches the values of all earlier steps, unlike a bonus.
        temperature = self.hyperparameters["entropy.temperature"] * self.rewards.scale
        steps = Steps(
            reward=batch.reward - temperature * log_pi,
            value=now.value,
            next_value=self.predict.next_value(batch, now),
            log_ratio=log_pi - batch.log_mu,
            terminated=batch.terminated,
            truncated=batch.truncated,
        )
        # Retrace: A = delta + gamma min(1, next ratio) next A, and target = V + min(1, ratio) A.
        advantage, target = self.estimator(steps, q=now.estimate(batch.action))
        targets = {"advantage": advantage, "target": target}
        if self.rewards.average:  # The gain moves by the mean TD error.
            delta = steps.backup(self.hyperparameters["gamma"]) - now.estimate(batch.action)
            targets["td_error"] = steps.log_ratio.clamp(max=0).exp() * delta
        return targets

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """One gradient step on the policy and the critic together."""
        numbers, now = self.hyperparameters, self.predict(batch)
        pi = now.pi
        log_pi, entropy = pi.log_prob(batch.action), pi.entropy()
        advantage = self.rescaled(batch.advantage)

        # The hinge: max(0, margin - sign(A) log ratio). Samples beyond the margin are skipped.
        policy_loss, own_metrics = self.objective(
            log_pi,
            batch.log_mu,
            advantage,
            kl=lambda: pi.kl_from(batch.mu),
            entropy=entropy.clone,
            episode=lambda: Episodes(torch.maximum(batch.terminated, batch.truncated).flatten()),
        )
        value = now.estimate(batch.action)
        value_loss = (batch.target - value).square()
        loss = self.state_weight(batch) * (policy_loss - numbers["entropy.bonus"] * entropy)
        loss = (loss + numbers["critic.weight"] * value_loss).mean()

        metrics = diagnostics.of_policy(pi, log_pi, batch.log_mu, policy_loss, entropy)
        metrics |= diagnostics.of_critic(value, batch.target)
        if self.rewards.average:
            metrics["td_error"] = batch.td_error
        self.descend(loss, metrics["kl"])
        return diagnostics.with_own(metrics, own_metrics)

    def descend(self, loss: Tensor, kl: Tensor) -> None:
        if "update.target_kl" in self.hyperparameters:
            self.optimizer.stop_if(kl.mean() > self.hyperparameters["update.target_kl"])
        self.optimizer.minimize(loss)
        self.policy.clip_std()

    def rescaled(self, advantage: Tensor, counted: Tensor | None = None) -> Tensor:
        """Scaling keeps every sign label. Standardising subtracts the mean, and changes some."""
        counted = torch.ones_like(advantage) if counted is None else counted
        advantage, count = counted * advantage, counted.sum().clamp(min=1)
        if self.advantages == "raw":
            return advantage
        if self.advantages == "standardized":
            advantage = counted * (advantage - advantage.sum() / count)
            count = (count - 1).clamp(min=1)
        return advantage / ((advantage.square().sum() / count).sqrt() + 1e-8)
