# @package _global_
rollout: {envs: 16, steps: 64}
normalize: {observations: false, rewards: false}
optimizer: {lr: 3e-3}
