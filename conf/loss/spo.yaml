# -A ratio + |A| (ratio - 1)^2 / (2 margin)
# Search range: loss.margin=tag(log, interval(0.05, 0.5))
_target_: statewise.objectives.spo
margin: 0.2
