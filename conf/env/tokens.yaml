# @package _global_
# It also brings network=transformer: see config/defaults.py.
defaults:
  - override /advantage: group
  - override /recipe: groups

env:
  vector: tokens
  kwargs: {task: reverse, symbols: 4, length: 7}
  score_range: [0, 1]
total_steps: 6_000_000
policy: {activation: relu}
critic: {activation: relu}
eval: {episodes: 256}
