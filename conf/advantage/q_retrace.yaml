_target_: statewise.advantages.q_retrace
lambda: 1.0
from_q: true
