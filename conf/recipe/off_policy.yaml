# @package _global_
# The loop of SAC, TD3 and DQN: a few new steps, then minibatches of transitions from replay.
recipe: off_policy
rollout: {envs: 1, steps: 32}
replay: {transitions: true, size: 1_000_000, sample: 256, warmup: 1000, prefill: false}
update: {epochs: 1, minibatches: null, recompute: true, advantages: raw, target_kl: null}
optimizer: {lr: 3e-4, eps: 1e-8, max_grad_norm: null}
normalize: {observations: false, rewards: false}
