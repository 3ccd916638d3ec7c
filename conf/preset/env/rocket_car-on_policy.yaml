# @package _global_
rollout: {envs: 64, steps: 200}
update: {epochs: 3, minibatches: 64}
