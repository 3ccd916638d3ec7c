# @package _global_
rollout: {envs: 64, steps: 200}
optimizer: {lr: 3e-3}
