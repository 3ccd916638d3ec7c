# @package _global_
defaults:
  - mujoco-weighted_hinge
