# @package _global_
rollout: {envs: 16, steps: 256}
update: {epochs: 4, minibatches: 32}
gamma: 0.999
advantage: {lambda: 0.98}
entropy: {bonus: 0.01}
