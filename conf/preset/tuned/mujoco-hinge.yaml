# @package _global_
# From sweeps/mujoco_hinges.yaml.
optimizer: {lr: 0.0004325}
loss: {margin: 0.34775}
