# @package _global_
env:
  _target_: statewise.envs.classic.CartPole
  score_range: [0, 500]
total_steps: 100_000
eval: {episodes: 100}
