# @package _global_
# Whatever gymnasium.make_vec makes of env.id and env.kwargs.
env:
  id: null
  vector: gymnasium
  kwargs: {}
  wrappers: []
  score_range: null
