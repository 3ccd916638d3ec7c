# -min(1, ratio) A log pi: IMPALA as published.
_target_: statewise.objectives.impala_truncated
