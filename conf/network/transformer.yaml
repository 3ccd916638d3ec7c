# @package _global_
# A causal transformer over the steps of an episode. It needs recipe=groups.
network: transformer
