# Three things separate the paper's two algorithms. Each variant changes one of them in the hinge;
# changing all three gives IMPALA's gradient.
study: {confirm_seeds: 8}
common:
  env: rocket_car
  policy.width: 32
variants:
  hinge: {loss: hinge}
  no skipping: {loss: hinge, loss.skip: false}
  magnitude: {loss: hinge, loss.advantage_as: weight}
  importance weight: {loss: hinge, loss.classifier: ratio}
  impala: {loss: impala}
