# @package _global_
# Many passes over fresh data reach any margin, so it must be far smaller than with replay.
loss: {margin: 0.05}
