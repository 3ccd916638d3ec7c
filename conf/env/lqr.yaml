# @package _global_
env:
  _target_: statewise.exact.environments.Lqr
  file: null
  kwargs: {horizon: 20}
  score_range: null
gamma: 0.95
policy: {depth: 0}
eval: {episodes: 256}
