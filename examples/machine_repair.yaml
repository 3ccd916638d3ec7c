# A machine is good (state 0), worn (1) or broken (2). Run it (action 0) or repair it (1).
# Nothing ends, so the discounted and the average criteria apply.
name: machine_repair
criterion: discounted
gamma: 0.9
mdp:
  transitions:  # [state][action][next state]
    - [[0.7, 0.3, 0.0], [1.0, 0.0, 0.0]]
    - [[0.0, 0.6, 0.4], [0.9, 0.1, 0.0]]
    - [[0.0, 0.0, 1.0], [0.6, 0.0, 0.4]]
  rewards:  # [state][action]
    - [1.0, -0.5]
    - [0.6, -0.5]
    - [0.0, -2.0]
  initial: [1.0, 0.0, 0.0]
