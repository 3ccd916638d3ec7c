"""SAC on Pendulum from Stable-Baselines3 or from SBX, one seed. Takes and prints JSON."""

import json
import sys
import time
from importlib import import_module

import torch
from stable_baselines3.common.env_util import make_vec_env

settings = json.loads(sys.argv[1])
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
network = {"net_arch": [settings["width"]] * 2}
if settings["package"] == "stable_baselines3":
    network["optimizer_kwargs"] = {"fused": True}
model = import_module(settings["package"]).SAC(
    "MlpPolicy",
    make_vec_env("Pendulum-v1", settings["envs"], seed=0),
    learning_starts=0,
    batch_size=settings["batch"],
    gradient_steps=settings["updates"],
    policy_kwargs=network,
    device="cpu",
    seed=0,
)
model.learn(3 * settings["envs"])  # SBX compiles here.
began = time.perf_counter()
model.learn(settings["total"])
print(json.dumps({"rate": model.num_timesteps / (time.perf_counter() - began), "score": 0}))
