# @package _global_
# Soft actor-critic, with Stable-Baselines3's settings.
defaults:
  - override /recipe: off_policy

loss:
  _target_: statewise.algorithms.sac.Sac
  polyak: 0.005
  temperature: 1.0  # At first.
  learn_temperature: true
  target_entropy: -1.0  # For each component of an action.
policy:
  width: 256
  activation: relu
  init: uniform
  squash: sample
  sigma: {init: 1.0, min: null, max: 7.389056, log: true, state_dependent: true}  # Up to e^2.
critic: {width: 256, activation: relu, init: uniform}
