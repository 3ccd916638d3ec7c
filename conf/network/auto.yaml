# @package _global_
# A convolutional network if the observation has an image, and otherwise a perceptron.
network: auto
