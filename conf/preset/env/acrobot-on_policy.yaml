# @package _global_
rollout: {envs: 16, steps: 256}
update: {epochs: 4, minibatches: 32}
advantage: {lambda: 0.94}
