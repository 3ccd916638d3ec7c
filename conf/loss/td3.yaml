# @package _global_
# Twin delayed deterministic policy gradients.
defaults:
  - override /recipe: off_policy

loss:
  _target_: statewise.algorithms.td3.Td3
  polyak: 0.005
  policy_delay: 2
  target_noise: 0.2
  target_noise_clip: 0.5
policy:
  width: 256
  activation: relu
  init: uniform
  squash: tanh
  scale_actions: true
  sigma: {init: 0.1, min: null, max: null, log: true}
critic: {width: 256, activation: relu, init: uniform}
optimizer: {lr: 1e-3}
