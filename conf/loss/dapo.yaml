# @package _global_
# GRPO with a higher upper clip, averaged over all steps.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.clip
  low: 0.2
  high: 0.28
