# @package _global_
# The clip on the product of an episode's ratios, against the mean of the other episodes.
defaults:
  - override /advantage: group
  - override /recipe: groups

loss:
  _target_: statewise.objectives.rloo
  low: 0.2
  high: 0.2
