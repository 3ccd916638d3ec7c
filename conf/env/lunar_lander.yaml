# @package _global_
env:
  id: LunarLander-v3
  kwargs: {}
  wrappers: []
  score_range: [-200, 280]
total_steps: 1_000_000
