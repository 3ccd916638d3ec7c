# @package _global_
# The exact metrics need a discount.
gamma: 0.99
