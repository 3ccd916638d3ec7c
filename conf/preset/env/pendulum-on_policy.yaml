# @package _global_
rollout: {envs: 8, steps: 128}
update: {epochs: 10, minibatches: 16}
gamma: 0.95
advantage: {lambda: 0.85}
policy: {activation: relu, sigma: {init: 2.0}}
critic: {activation: relu}
