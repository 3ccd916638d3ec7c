# @package _global_
env:
  _target_: statewise.envs.classic.Acrobot
  score_range: [-500, -70]
total_steps: 1_000_000
eval: {episodes: 100}
