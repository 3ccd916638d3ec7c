"""Makes a run's environments, whichever kind they are."""

from statewise.envs.batched_simulators import BatchedSimulators
from statewise.envs.build import make_tensor_env
from statewise.envs.gym_vector import GymVectorEnv
from statewise.envs.simulators import Simulators
from statewise.envs.tokens import TokenSimulators
from statewise.envs.traits import Traits
from statewise.envs.vector import SimulatedVectorEnv, TensorVectorEnv, VectorEnv
from statewise.generators import OwnGenerators
from statewise.networks.spaces import Layout
from statewise.spec import Spec

# The most copies of a simulator that an evaluation plays on, by env.vector.
FOR_EVALUATION = {None: 4, "gymnasium": 32, "envpool": 32, "tokens": 128}


class Environments:
    """`tensor_env` is None for a Gymnasium environment. `close` ends all that were made.

    With `shaped`, returns are those that the wrappers give, as they were in format 1.
    """

    def __init__(
        self, spec: Spec, layout: Layout, traits: Traits, cores: int = 1, shaped: bool = False
    ) -> None:
        self.shaped = shaped
        self.spec, self.layout, self.traits, self.cores = spec, layout, traits, cores
        self.tensor_env = None
        if spec.env.target:
            with OwnGenerators(spec.seed):
                self.tensor_env = make_tensor_env(spec.env).to(spec.device)
        self._made: list[VectorEnv] = []

    def vector(self, copies: int) -> VectorEnv:
        spec = self.spec
        if self.tensor_env is not None:
            return TensorVectorEnv(self.tensor_env, self.layout, copies, spec.device)
        self._made.append(SimulatedVectorEnv(self._simulators(copies), spec.device, self.shaped))
        return self._made[-1]

    def _simulators(self, copies: int) -> Simulators:
        spec = self.spec
        if spec.env.vector == "tokens":
            return TokenSimulators(spec.env, self.layout, copies, spec.seed)
        if spec.env.vector:
            return BatchedSimulators(
                spec.env, self.layout, copies, self.traits, spec.seed, self.cores
            )
        return GymVectorEnv(spec.env, self.layout, copies, self.traits, spec.seed, self.cores)

    def for_evaluation(self) -> tuple[VectorEnv, int]:
        """The copies, and how many episodes they are to play."""
        episodes = self.spec.eval.episodes
        if self.tensor_env is None:
            return self.vector(min(episodes, FOR_EVALUATION[self.spec.env.vector])), episodes
        if (fixed := self.tensor_env.evaluation_noise()) is not None:
            episodes = len(fixed)
        return self.vector(episodes), episodes

    def close(self) -> None:
        for envs in self._made:
            envs.close()
