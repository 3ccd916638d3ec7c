# @package _global_
# -min(ratio, cap) A log pi, with the weight held constant.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.cispo
  cap: 5.0
