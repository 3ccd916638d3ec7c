# @package _global_
defaults:
  - kl_stop
