# @package _global_
# PPO's loop: several shuffled passes over the newest steps, with advantages computed once.
recipe: on_policy
rollout: {envs: 4, steps: 128}
replay: {size: 0, sample: 0, prefill: false}
update: {epochs: 4, minibatches: 4, recompute: false, advantages: scaled, target_kl: null}
optimizer: {lr: 1e-3, eps: 1e-5, max_grad_norm: 0.5}
normalize: {observations: true, rewards: true}
schedule: {lr: 0.0}
critic: {weight: 0.5}
advantage: {lambda: 0.95}
