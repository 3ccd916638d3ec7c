# @package _global_
# These objectives put no bound on the ratio, and run away over many passes of the same data.
update: {target_kl: 0.02}
