study: {trials: 12, tune_seeds: 2, confirm_seeds: 12}
common:
  env: reach
  total_steps: 20_000
  optimizer.lr: tag(log, interval(3e-4, 1e-2))
variants:
  soft hinge:
    loss: soft_hinge
    loss.softness: tag(log, interval(0.01, 0.3))
  ppo:
    loss: ppo
    loss.margin: tag(log, interval(0.05, 0.5))
