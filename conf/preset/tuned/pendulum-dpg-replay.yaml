# @package _global_
total_steps: 40_000
gamma: 0.98
policy: {sigma: {init: 0.4}}
schedule: {lr: 0.0}
