# @package _global_
# Q(lambda) with LayerNorm, and neither replay nor a target network.
defaults:
  - override /recipe: parallel

loss:
  _target_: statewise.algorithms.pqn.Pqn
  lambda: 0.65
  first_epsilon: 1.0
  last_epsilon: 0.05
  exploration: 0.2  # The share of the budget over which epsilon falls.
policy: {width: 128, activation: relu, init: uniform, layer_norm: true}
