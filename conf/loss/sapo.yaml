# @package _global_
# A sigmoid in place of the clip.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.sapo
  tau_positive: 1.0
  tau_negative: 1.05
