# @package _global_
# A perceptron on flat features, whatever their shape.
network: mlp
