"""Any objective on whole episodes, as language models are trained: in groups, with no critic.

Each trajectory is one episode, followed by padding. With an estimator other than `group` there is
a critic after all.
"""

import torch
from torch import Tensor

from statewise.algorithms import diagnostics
from statewise.algorithms.actor_critic import ActorCritic
from statewise.algorithms.batch import Batch
from statewise.algorithms.prediction import PolicyAndCritic
from statewise.algorithms.setup import Setup
from statewise.algorithms.target_networks import target_of
from statewise.components import Function
from statewise.rows import Episodes


class WholeEpisodes(ActorCritic):
    """The objective covers the steps at which the policy had a choice: not those of a prompt."""

    learns_from_episodes = True

    def __init__(self, setup: Setup, objective: Function | None = None) -> None:
        super().__init__(setup, objective)
        self.whole_trajectories, self.average = True, setup.spec.update.average
        self.sees_padding = self.objective.treats_samples_apart()
        if "update.reference_kl" in self.hyperparameters:
            self.first_policy = target_of(self.policy)
            self.reference = PolicyAndCritic(self.first_policy, None, False, self.predict.window)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        targets = super().targets(batch)
        chosen = batch.alive * self.policy.has_choice(batch.observation)
        targets |= {"chosen": chosen, "weight": self.weight(chosen)}
        if "update.reference_kl" in self.hyperparameters:
            first = self.reference(batch, from_start=True).pi
            targets["log_reference"] = first.log_prob(batch.action)
        return targets

    def weight(self, chosen: Tensor) -> Tensor:
        """The way of averaging, as a weight on each sample in a plain mean over all of them."""
        if self.average == "episodes":
            return chosen / chosen.mean(-1, keepdim=True).clamp(min=1e-9)
        if self.average == "steps":
            return chosen / chosen.mean().clamp(min=1e-9)
        return chosen

    def update(self, batch: Batch) -> dict[str, Tensor]:
        numbers, now = self.hyperparameters, self.predict(batch)
        is_chosen = batch.chosen > 0.5
        # The padding has ratio 1 and advantage 0, so that nothing in it can overflow.
        log_pi = torch.where(is_chosen, now.pi.log_prob(batch.action), batch.log_mu)
        advantage = self.rescaled(batch.advantage, batch.chosen)
        entropy = now.pi.entropy()
        policy_loss, own_metrics = self.objective(
            log_pi,
            batch.log_mu,
            advantage,
            only=None if self.sees_padding else is_chosen,
            kl=lambda: now.pi.kl_from(batch.mu),
            entropy=entropy.clone,
            episode=lambda: self.episodes(is_chosen),
        )
        policy_loss = torch.where(is_chosen, policy_loss, 0)
        loss = policy_loss - numbers["entropy.bonus"] * entropy
        metrics = diagnostics.of_policy(now.pi, log_pi, batch.log_mu, policy_loss, entropy)
        if "update.reference_kl" in numbers:  # Estimates KL(pi, the first policy).
            gap = torch.where(is_chosen, batch.log_reference - log_pi, 0)
            metrics["reference_kl"] = gap.exp() - gap - 1
            loss = loss + numbers["update.reference_kl"] * metrics["reference_kl"]
        loss = (batch.weight * self.state_weight(batch) * loss).mean()
        metrics = diagnostics.over(diagnostics.with_own(metrics, own_metrics), batch.chosen)
        if self.critic is not None:
            value = now.estimate(batch.action)
            of_critic = diagnostics.of_critic(value, batch.target)
            metrics = diagnostics.with_own(diagnostics.over(of_critic, batch.alive), metrics)
            errors = batch.alive * (batch.target - value).square()
            loss = loss + numbers["critic.weight"] * errors.sum() / batch.alive.sum()
        self.descend(loss, metrics["kl"])
        return metrics

    def episodes(self, is_chosen: Tensor) -> Episodes:
        """For the samples that the objective is given."""
        if self.sees_padding:
            times = torch.arange(is_chosen.shape[1], device=is_chosen.device)
            is_last = (times == is_chosen.shape[1] - 1).expand_as(is_chosen)
            return Episodes(is_last.flatten().float(), is_chosen.flatten().float())
        is_last = is_chosen.cumsum(-1) == is_chosen.sum(-1, keepdim=True)
        return Episodes(is_last[is_chosen].float())
