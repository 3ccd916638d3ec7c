# @package _global_
env:
  id: Walker2d-v5
  kwargs: {}
  wrappers: []
  score_range: [0, 5000]
total_steps: 1_000_000
eval: {episodes: 8}
