# @package _global_
# The car's budget is large, so there is one update for every 64 steps.
rollout: {envs: 64, steps: 20}
update: {minibatches: 20}
replay: {warmup: 12_800}
policy: {width: 128}
critic: {width: 128}
eval: {every: null}
