# @package _global_
# The paper's experiment.
rollout: {envs: 64, steps: 200}
replay: {size: 5000, sample: 128, prefill: true}
advantage: {cap: true}
