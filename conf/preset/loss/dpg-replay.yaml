# @package _global_
# Short trajectories, so that a minibatch of 16 mixes many moments.
rollout: {envs: 16, steps: 8}
replay: {size: 20_000, sample: 1008, prefill: false}
update: {epochs: 1, minibatches: 64}
