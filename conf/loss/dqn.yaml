# @package _global_
# Double deep Q-learning, with one update for every four steps.
defaults:
  - override /recipe: off_policy

loss:
  _target_: statewise.algorithms.dqn.Dqn
  double: true
  target_every: 128  # Updates.
  polyak: 1.0
  first_epsilon: 1.0
  last_epsilon: 0.05
  exploration: 0.2  # The share of the budget over which epsilon falls.
rollout: {envs: 4, steps: 32}
replay: {size: 100_000, sample: 64, n_step: 3}
update: {minibatches: 32}
policy: {width: 128, activation: relu, init: uniform}
optimizer: {lr: 1e-3, max_grad_norm: 10}
schedule: {lr: 0.0}
