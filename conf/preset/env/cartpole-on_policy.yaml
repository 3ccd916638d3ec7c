# @package _global_
# PPO's settings in RL Baselines3 Zoo.
rollout: {envs: 8, steps: 32}
update: {epochs: 20, minibatches: 1}
gamma: 0.98
advantage: {lambda: 0.8}
schedule: {lr: 0.0, margin: 0.0}
normalize: {observations: false, rewards: false}
