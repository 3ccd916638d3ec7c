# @package _global_
# The paper's loop: new and replayed trajectories, one Adam step each, advantages recomputed.
# The proportions are the paper's. Its own sizes are in preset/env/rocket_car-replay.yaml.
recipe: replay
rollout: {envs: 8, steps: 64}
replay: {size: 640, sample: 16, prefill: false}
update: {epochs: 1, minibatches: null, recompute: true, advantages: raw, target_kl: null}
optimizer: {lr: 1e-3, eps: 1e-8, max_grad_norm: null}
normalize: {observations: false, rewards: false}
