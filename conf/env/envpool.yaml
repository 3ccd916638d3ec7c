# @package _global_
# One of EnvPool's tasks. Needs the envpool extra.
env:
  id: null
  vector: envpool
  kwargs: {}
  wrappers: []
  score_range: null
