# @package _global_
rollout: {envs: 128, group_size: 8}
update: {epochs: 1, minibatches: 4}
optimizer: {lr: 2e-4}
normalize: {observations: false}
