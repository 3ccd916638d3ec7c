# max(0, margin - sign(A) log ratio): equation 19 and Algorithm 1 of the paper.
# Search range: loss.margin=tag(log, interval(0.05, 2))
_target_: statewise.objectives.hinge
margin: 0.5
classifier: log_ratio
advantage_as: sign
skip: true
