name: n_step
n: 5
