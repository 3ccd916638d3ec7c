"""A sweeper that hands the launcher to its task, which knows how to batch runs into jobs."""

from collections.abc import Sequence
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig


class StatewiseSweeper(Sweeper):
    """The task is a job's function that also has `sweep(config, launch)`."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.hydra_context, self.task, self.config = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> Any:
        return self.task.sweep(self.config, self._launch)

    def _launch(self, jobs: Sequence[Sequence[str]]) -> Any:
        assert self.hydra_context and self.config
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.hydra_context, task_function=self.task, config=self.config
        )
        return launcher.launch(jobs, initial_job_idx=0)
