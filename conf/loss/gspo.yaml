# @package _global_
# The clip on the geometric mean of an episode's ratios.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.gspo
  low: 3e-4
  high: 4e-4
