# @package _global_
env:
  id: null
  kwargs: {}
  wrappers: []
  score_range: null
