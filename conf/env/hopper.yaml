# @package _global_
env:
  id: Hopper-v5
  kwargs: {}
  wrappers: []
  score_range: [0, 3500]
total_steps: 1_000_000
eval: {episodes: 8}
