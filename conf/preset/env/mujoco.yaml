# @package _global_
# CleanRL's PPO settings, with the 2,048 steps gathered from four copies.
rollout: {envs: 4, steps: 512}
update: {epochs: 10, minibatches: 32}
optimizer: {lr: 3e-4}
