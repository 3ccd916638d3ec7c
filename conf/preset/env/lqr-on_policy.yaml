# @package _global_
optimizer: {lr: 1e-2}
normalize: {observations: false}
