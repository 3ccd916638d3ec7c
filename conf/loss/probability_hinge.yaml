# max(0, margin - A (pi - mu)): equation 12 of the paper.
# Search range: loss.margin=tag(log, interval(0.005, 0.5))
_target_: statewise.objectives.hinge
margin: 0.05
classifier: difference
advantage_as: inside
skip: true
