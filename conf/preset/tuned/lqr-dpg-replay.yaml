# @package _global_
total_steps: 30_000
policy: {init: orthogonal, sigma: {init: 0.5}}
optimizer: {lr: 3e-3}
schedule: {lr: 0.0}
