# @package _global_
# GRPO that divides neither by the group's deviation nor by the episode's length.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.clip
  low: 0.2
  high: 0.2
