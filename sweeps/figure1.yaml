# The paper's Figure 1: both algorithms at both widths, with nothing tuned.
study: {confirm_seeds: 8}
common:
  env: rocket_car
variants:
  hinge 32: {loss: hinge, policy.width: 32}
  hinge 128: {loss: hinge, policy.width: 128}
  impala 32: {loss: impala, policy.width: 32}
  impala 128: {loss: impala, policy.width: 128}
