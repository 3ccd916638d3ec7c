# @package _global_
# -A log pi, with step k weighted by gamma^k: the gradient of the objective itself.
defaults:
  - override /recipe: on_policy

loss:
  _target_: statewise.objectives.reinforce
state_weighting: discounted
