# -A ratio: Algorithm 2 of the paper.
_target_: statewise.objectives.impala
