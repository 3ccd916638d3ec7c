# Both hinges and PPO, tuned with equal budgets.
study: {trials: 8, tune_seeds: 2, confirm_seeds: 8, batch: 4}
common:
  env: rocket_car
  policy.width: 32
  optimizer.lr: tag(log, interval(2e-4, 3e-3))
variants:
  hinge:
    loss: hinge
    loss.margin: tag(log, interval(0.05, 2))
  weighted_hinge:
    loss: weighted_hinge
    loss.margin: tag(log, interval(0.05, 2))
  ppo:
    loss: ppo
    loss.margin: tag(log, interval(0.05, 0.5))
