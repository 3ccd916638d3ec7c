# |A| max(0, margin - sign(A) (ratio - 1)), which has PPO-clip's gradient.
# Search range: loss.margin=tag(log, interval(0.05, 0.5))
_target_: statewise.objectives.hinge
margin: 0.2
classifier: ratio
advantage_as: weight
skip: true
