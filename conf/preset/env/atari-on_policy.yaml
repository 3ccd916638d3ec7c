# @package _global_
# PPO's settings in RL Baselines3 Zoo.
rollout: {envs: 8, steps: 128}
update: {epochs: 4, minibatches: 4}
optimizer: {lr: 2.5e-4}
entropy: {bonus: 0.01}
critic: {shared: true}
eval: {sample: true}
