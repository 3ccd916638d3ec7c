# @package _global_
env:
  _target_: statewise.exact.environments.Tabular
  file: random
  kwargs: {horizon: 100}
  score_range: null
total_steps: 200_000
eval: {episodes: 256}
