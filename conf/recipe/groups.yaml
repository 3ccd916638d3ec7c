# @package _global_
# GRPO's loop: whole episodes, in groups that share a start.
recipe: groups
rollout: {envs: 8, group_size: 8, steps: null}  # null is the environment's time limit.
replay: {size: 0, sample: 0, prefill: false}
update: {epochs: 4, minibatches: 2, recompute: false, advantages: raw, target_kl: null}
optimizer: {lr: 3e-3, eps: 1e-8, max_grad_norm: 1.0}
normalize: {observations: true, rewards: false}
schedule: {lr: 0.0}
critic: {weight: 0.5}
advantage: {lambda: 0.95}
gamma: 1.0
