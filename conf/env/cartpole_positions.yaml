# @package _global_
# CartPole without its velocities, which takes memory.
env:
  _target_: statewise.envs.classic.CartPole
  kwargs: {velocities: false}
  score_range: [0, 500]
total_steps: 500_000
eval: {episodes: 100}
