# @package _global_
# One step on fresh data, with whole returns and untouched advantages: anything else adds bias.
rollout: {envs: 4, steps: 256}
update: {epochs: 1, minibatches: 1, advantages: raw}
advantage: {lambda: 1.0}
optimizer: {lr: 1e-2, max_grad_norm: null}
schedule: {lr: 0.0}
