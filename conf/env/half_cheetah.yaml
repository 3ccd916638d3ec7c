# @package _global_
env:
  id: HalfCheetah-v5
  kwargs: {}
  wrappers: []
  score_range: [-300, 5000]
total_steps: 1_000_000
eval: {episodes: 8}
