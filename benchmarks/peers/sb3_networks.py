"""Stable-Baselines3's PPO on MinAtar or Pong, or sb3-contrib's on POPGym. Takes and prints JSON."""

import json
import sys
import time

import gymnasium
import torch
from gymnasium import wrappers
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class SmallConvolution(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, 128)
        layers = [nn.Conv2d(space.shape[-1], 16, 3), nn.ReLU(), nn.Flatten()]
        self.layers = nn.Sequential(*layers, nn.Linear(16 * 8 * 8, 128), nn.ReLU())

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image.permute(0, 3, 1, 2))


class GruAsLstm(nn.GRU):
    """RecurrentPPO has only an LSTM, whose state is a pair."""

    def forward(self, inputs: Tensor, state: tuple) -> tuple:
        outputs, hidden = super().forward(inputs, state[0])
        return outputs, (hidden, state[1])


class AfterTheFirstGeneration(BaseCallback):
    """Our steady rate leaves that out too."""

    steps, began = 0, 0.0

    def _on_rollout_start(self) -> None:
        if not self.steps:
            self.steps, self.began = self.model.num_timesteps, time.perf_counter()

    def _on_step(self) -> bool:
        return True


def minatar() -> gymnasium.Env:
    from minatar.gym import BaseEnv

    return BaseEnv("space_invaders", use_minimal_action_set=True)


def pong() -> gymnasium.Env:
    env = wrappers.AtariPreprocessing(gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1))
    return wrappers.ClipReward(wrappers.FrameStackObservation(env, 4), -1, 1)


def popgym() -> gymnasium.Env:
    return gymnasium.make("popgym:popgym-RepeatPreviousEasy-v0", disable_env_checker=True)


TASKS = {
    "minatar": (PPO, "CnnPolicy", minatar, {"features_extractor_class": SmallConvolution}),
    "pong": (PPO, "CnnPolicy", pong, {}),
    "popgym": (RecurrentPPO, "MlpLstmPolicy", popgym, {"lstm_hidden_size": 64}),
}

settings = json.loads(sys.argv[1])
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
algorithm, policy, make, network = TASKS[settings["task"]]
if policy == "CnnPolicy":
    network["net_arch"] = []
if settings.get("gru"):
    nn.LSTM = GruAsLstm
model = algorithm(
    policy,
    make_vec_env(make, settings["envs"], seed=settings.get("seed", 0)),
    n_steps=settings["steps"],
    n_epochs=settings["epochs"],
    batch_size=settings["envs"] * settings["steps"] // settings["minibatches"],
    learning_rate=lambda left: left * settings["lr"],
    ent_coef=0.01,
    policy_kwargs=network | {"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
    device="cpu",
    seed=settings.get("seed", 0),
)
watch = AfterTheFirstGeneration()
model.learn(settings["total"], callback=watch)
rate, score = (model.num_timesteps - watch.steps) / (time.perf_counter() - watch.began), 0
if episodes := settings.get("episodes"):
    envs = make_vec_env(lambda: wrappers.TimeLimit(make(), 10_000), 4, seed=2**31)
    score, _ = evaluate_policy(model, envs, episodes)
print(json.dumps({"rate": rate, "score": float(score)}))
