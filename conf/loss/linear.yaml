# -A (pi - mu)
_target_: statewise.objectives.linear
