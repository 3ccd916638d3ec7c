# @package _global_
# PQN's loop: short trajectories from many copies, and a few passes over them.
recipe: parallel
rollout: {envs: 16, steps: 32}
replay: {size: 0, sample: 0, prefill: false}
update: {epochs: 4, minibatches: 8, recompute: false, advantages: raw, target_kl: null}
optimizer: {lr: 5e-4, eps: 1e-8, max_grad_norm: 10}
normalize: {observations: false, rewards: false}
schedule: {lr: 0.0}
