# @package _global_
# The clip on each step's ratio, averaged over each episode and then over episodes.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.clip
  low: 0.2
  high: 0.2
