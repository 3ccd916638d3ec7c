# x' = A x + B u + w earns -(x'Q x + u'R u). The policy is u = -K x.
name: noisy_integrator
gamma: 0.95
A: [[1.0, 0.1], [0.0, 1.0]]
B: [[0.0], [1.0]]
Q: [[1.0, 0.0], [0.0, 0.1]]
R: [[0.05]]
K: [[0.6, 0.5]]
initial_second_moment: [[1.0, 0.0], [0.0, 1.0]]
noise_covariance: [[0.01, 0.0], [0.0, 0.01]]
