# @package _global_
rollout: {envs: 32, steps: 32}
update: {epochs: 2, minibatches: 8}
policy: {width: 512}
optimizer: {lr: 2.5e-4}
