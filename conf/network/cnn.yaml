# @package _global_
# Convolutions over every array of 2 to 4 axes, and then a perceptron.
network: cnn
