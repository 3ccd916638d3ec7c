# @package _global_
rollout: {envs: 8, steps: 128}
update: {epochs: 10, minibatches: 16}
gamma: 0.95
