# @package _global_
# Sticky actions and whole games, as Machado et al. advise. Scores are counted beneath the clipping.
env:
  id: ALE/Pong-v5
  kwargs: {frameskip: 1}
  wrappers:
    - gymnasium.wrappers.AtariPreprocessing
    - {_target_: gymnasium.wrappers.FrameStackObservation, stack_size: 4}
    - {_target_: gymnasium.wrappers.ClipReward, min_reward: -1, max_reward: 1}
  score_range: null
total_steps: 10_000_000
policy: {width: 512, depth: 1, activation: relu}
critic: {width: 512, depth: 1, activation: relu}
normalize: {observations: false, rewards: false}
eval: {episodes: 8, max_steps: 27_000}
