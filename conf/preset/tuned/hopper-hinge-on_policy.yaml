# @package _global_
defaults:
  - mujoco-hinge
