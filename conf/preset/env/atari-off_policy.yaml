# @package _global_
# Near DQN's settings in RL Baselines3 Zoo.
replay: {size: 100_000, sample: 32, warmup: 20_000}
policy: {width: 512}
optimizer: {lr: 1e-4}
