# @package _global_
# Convolutions over any image, a GRU, and then a perceptron.
network: gru
