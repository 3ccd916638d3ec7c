# @package _global_
env:
  _target_: statewise.envs.classic.Pendulum
  score_range: [-1250, -130]
total_steps: 100_000
eval: {episodes: 100}
