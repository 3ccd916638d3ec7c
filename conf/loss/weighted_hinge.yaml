# |A| max(0, margin - sign(A) log ratio)
# Search range: loss.margin=tag(log, interval(0.03, 1))
_target_: statewise.objectives.hinge
margin: 0.2
classifier: log_ratio
advantage_as: weight
skip: true
