# @package _global_
total_steps: 1_000_000
gamma: 0.97
rollout: {envs: 8, steps: 200}
optimizer: {lr: 3e-3}
