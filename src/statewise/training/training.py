"""One run in progress: its algorithm, its environments and its experience."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from statewise.algorithms import Algorithm, Batch, Setup, diagnostics
from statewise.algorithms.actor_critic import ActorCritic
from statewise.algorithms.optimizers import Adam, Optimizer
from statewise.algorithms.whole_episodes import WholeEpisodes
from statewise.backends import make_backend
from statewise.errors import RunError, UserError
from statewise.generators import OwnGenerators
from statewise.networks.network import Network
from statewise.networks.stored import StoredPolicy
from statewise.plugins import locate, locate_subclass
from statewise.spec import Spec
from statewise.streams import Streams, seed_globals
from statewise.training import columns
from statewise.training.diagnostics import diagnose
from statewise.training.environments import Environments
from statewise.training.evaluation import Evaluator, means
from statewise.training.group_rollout import GroupRollout
from statewise.training.hyperparameters import Hyperparameters
from statewise.training.learner import Learner
from statewise.training.purity import no_python_state
from statewise.training.rollout import Rollout, RolloutWithoutDummies
from statewise.training.transition_learner import TransitionLearner
from statewise.training.warm_start import adopt

Metrics = dict[str, float]


def make_algorithm(setup: Setup) -> Algorithm:
    """`loss._target_` names an algorithm, or else an objective for the actor-critic."""
    spec = setup.spec
    kind: type[Algorithm] = WholeEpisodes if spec.rollout.group_size else ActorCritic
    if inspect.isclass(locate(spec.loss.target, "loss._target_")):
        kind = locate_subclass(spec.loss.target, Algorithm, "loss._target_")
    with OwnGenerators(spec.seed):
        algorithm = kind(setup).to(spec.device).eval()
    loss = f"loss={spec.loss.name}"
    if algorithm.learns_from_transitions and not spec.replay.transitions:
        raise UserError(f"{loss} learns from transitions, so it needs recipe=off_policy.")
    if spec.replay.transitions and not algorithm.learns_from_transitions:
        raise UserError(f"{loss} learns from trajectories, and recipe={spec.recipe} has none.")
    if algorithm.learns_from_episodes and not spec.rollout.group_size:
        raise UserError(f"{loss} learns from whole episodes, so it needs recipe=groups.")
    if spec.rollout.group_size and not algorithm.learns_from_episodes:
        raise UserError(f"{loss} cannot learn from the padded episodes of recipe={spec.recipe}.")
    has_memory = any(x.state_size for x in algorithm.modules() if isinstance(x, Network))
    if has_memory and not algorithm.state_sizes:
        raise UserError(
            f"{loss} cannot use a network with memory, such as network=gru. "
            "The objectives, such as loss=ppo, can."
        )
    return algorithm


class Training:
    """`source` is the policy to start from, if any."""

    def __init__(self, spec: Spec, envs: Environments, source: StoredPolicy | None = None) -> None:
        self.spec, self.envs, self.layout = spec, envs, envs.layout
        self.backend = make_backend(spec.device, spec.backend)
        self.streams = Streams(spec.seed)
        self.hyperparameters = Hyperparameters(spec)
        setup = Setup(spec, envs.layout, self.hyperparameters.tensors)
        if source is not None:
            adopt(setup.policy, source, spec, envs.layout)
        self.algorithm = make_algorithm(setup)
        self.policy, self.rewards, self.setup = self.algorithm.policy, setup.rewards, setup
        self._optimizers = [x for x in self.algorithm.modules() if isinstance(x, Optimizer)]
        if type(self.algorithm).after_generation is not Algorithm.after_generation:
            self.backend.exposed = True

        seed_globals(spec.device, spec.seed)
        self.vector_env = envs.vector(spec.rollout.envs)
        self.rollout = self._started_rollout()
        self.policy.normalizer.center_on(self.vector_env.observe())
        learner = TransitionLearner if spec.replay.transitions else Learner
        self.learner = learner(spec, self.layout, self.algorithm, self.rewards, self.backend)
        self.replay = self.learner.replay
        self.generation = 0
        self._generations_here = 0  # In this process.
        self._own_columns: Collection[str] = ()

    def _started_rollout(self) -> Rollout:
        envs, settings = self.vector_env, self.spec.rollout
        parts = self.algorithm, self.rewards, envs, self.backend, settings.steps
        if settings.group_size:
            rollout = GroupRollout(*parts, settings.group_size)
            rollout.start(self.streams.env)
            return rollout
        envs.start(self.streams.env)
        return RolloutWithoutDummies(*parts) if envs.has_dummy_steps else Rollout(*parts)

    def run_generation(self) -> Metrics:
        """Gather, replay and update: one round of the outer loop of Algorithm 1."""
        self.hyperparameters.schedule(self.spec.progress(self.generation))
        if self.spec.replay.warmup:
            self.algorithm.warming_up.fill_(self.replay.added < self.spec.replay.warmup)
        for optimizer in self._optimizers:
            optimizer.active.fill_(1)
        with self._watching():
            episodes = self._gather(self.generation)
            learned = self.learner.learn_from(self._fresh, self.streams)
            if self.replay.added >= self.spec.replay.warmup:
                self.algorithm.after_generation(learned)
        self.generation += 1
        if not math.isfinite(sum(learned.values())):
            self.check_weights()
        return self._metrics(episodes, learned)

    def prefill(self, stopped: Callable[[], bool]) -> None:
        """Fill the replay ring with the first policy, if the settings ask for that."""
        while self.spec.replay.prefill and self.replay.added < self.replay.size and not stopped():
            self._gather(0, self.replay.added)
            self.replay.add(self._fresh)
            self.vector_env.take_endings()

    @property
    def prefill_steps(self) -> int:
        if not (self.spec.replay.prefill and self.replay.size):
            return 0
        each = min(self.spec.rollout.envs, self.replay.size)
        return (self.replay.added // each - self.generation) * self.spec.steps_per_generation

    def _gather(self, *moment: int) -> Metrics:
        if self.backend.exposed or any(stage.runs_python for stage in self.backend.stages):
            seed_globals(self.spec.device, self.spec.seed, *moment)
        episodes = self.rollout.gather(self.streams)
        if math.isnan(episodes["nan_if_not_finite"]):
            self.rollout.blame_environment(self.generation)
            raise RunError(f"Training diverged to NaN in generation {self.generation + 1}")
        if self.rewards.average and episodes["terminations"]:
            raise RunError("An episode terminated, and criterion=average is for endless tasks")
        return episodes

    @cached_property
    def _fresh(self) -> Batch:
        return self.rollout.trajectories()

    def _watching(self) -> AbstractContextManager[None]:
        """Looking takes a millisecond, so it is done at first, and then ever more rarely."""
        self._generations_here += 1
        count = self._generations_here
        if count == 1 or (count.bit_count() == 1 and self._is_eager):
            return no_python_state(self.algorithm, self.envs.tensor_env)
        return nullcontext()

    @property
    def _is_eager(self) -> bool:
        return self.backend.exposed or self.spec.backend == "torch" or self.spec.device != "cpu"

    def _metrics(self, episodes: Metrics, learned: Metrics) -> Metrics:
        count, endings = episodes["episodes"] or math.nan, self.vector_env.take_endings()
        earned = episodes["returns"] / count
        if endings.unshaped_returns:
            earned = fmean(endings.unshaped_returns)
        metrics = {"return": earned, "episode_length": episodes["lengths"] / count}
        shown = diagnostics.columns(learned)
        if not self._own_columns:
            columns.check_names(shown, self.spec)
        metrics |= shown
        if self.rewards.average:
            if "td_error" not in learned:
                raise UserError("criterion=average needs an algorithm that reports `td_error`.")
            self.rewards.move_gain(learned["td_error"])
            metrics["gain"] = float(self.rewards.gain)
        if self.spec.env.cost:
            metrics["cost"] = self.spec.env.cost.offset - earned
        if learned and not self._own_columns:  # A warm-up has none of the algorithm's.
            self._own_columns = list(metrics)
        if not endings.infos:
            return metrics
        return metrics | columns.of_infos(means(endings.infos), "", metrics, self.spec)

    def check_name_is_free(self, name: str) -> None:
        columns.check_names([name], self.spec, taken=self._own_columns)

    def check_weights(self) -> None:
        moments = [x for adam in self._optimizers if isinstance(adam, Adam) for x in adam.squares]
        tensors = [x.detach().flatten() for x in (*self.algorithm.parameters(), *moments)]
        if not torch.cat(tensors).isfinite().all():
            raise RunError(f"Training diverged to NaN in generation {self.generation}")

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.policy, *self.envs.for_evaluation(), self.spec.eval, self.backend)

    def evaluate(self) -> Metrics:
        self.check_weights()
        spec, evaluation = self.spec, self._evaluator.evaluate()
        if not math.isfinite(evaluation.score):
            raise RunError("The return in evaluation is not finite")
        if evaluation.cut_short:
            self.backend.note(
                f"An evaluation episode was cut at eval.max_steps={spec.eval.max_steps}."
            )
        metrics = {"eval_return": evaluation.score}
        if spec.env.cost:
            metrics["eval_cost"] = spec.env.cost.offset - evaluation.score
        metrics |= diagnose(self.algorithm, self.rewards, self.envs, self.generation)
        return metrics | columns.of_infos(evaluation.infos, "eval_", self._own_columns, spec)

    @property
    def notes(self) -> list[str]:
        return self.backend.notes + self.vector_env.notes

    def save(self) -> dict[str, Any]:
        """Tensors and plain data. The tensors may share memory with the run."""
        return {
            "generation": self.generation,
            "algorithm": dict(self.algorithm.state_dict()),
            "rewards": dict(self.rewards.state_dict()),
            "replay": self.replay.save(),
            "streams": self.streams.save(),
            "envs": self.vector_env.save(),
            "episodes": self.rollout.actor.episodes(),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.generation = saved["generation"]
        self.algorithm.load_state_dict(saved["algorithm"])
        self.rewards.load_state_dict(saved["rewards"])
        self.replay.restore(saved["replay"])
        self.streams.restore(saved["streams"])
        restarted = self.vector_env.restore(saved["envs"])
        for name, tensor in self.rollout.actor.episodes().items():
            tensor.copy_(saved["episodes"][name])
            tensor[restarted] = 0
