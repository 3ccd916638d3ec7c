"""A Gymnasium environment stepped alone, with random actions. Takes and prints JSON."""

import json
import sys
import time

import gymnasium
import numpy as np

settings = json.loads(sys.argv[1])
env = gymnasium.make(settings["id"], disable_env_checker=True)
env.reset(seed=0)
shape = settings["total"], *env.action_space.shape
actions = np.random.default_rng(0).normal(size=shape).clip(-1, 1).astype(np.float32)
began = time.perf_counter()
for action in actions:
    if any(env.step(action)[2:4]):
        env.reset()
print(json.dumps({"rate": len(actions) / (time.perf_counter() - began), "score": float("nan")}))
