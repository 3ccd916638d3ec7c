# @package _global_
# From sweeps/compare_lunar_lander.yaml.
optimizer: {lr: 0.0003093}
loss: {margin: 0.1023}
