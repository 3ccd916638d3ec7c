env:
  name: rocket_car
  _target_: statewise.envs.rocket_car.RocketCar
  id: null
  file: null
  digest: null
  kwargs: {}
  wrappers: []
  score_range:
  - -84.34
  - 161.22
loss:
  name: hinge
  _target_: statewise.objectives.hinge
  margin: 0.582
  classifier: log_ratio
  advantage_as: sign
  skip: true
advantage:
  name: retrace
  lambda: 1.0
  cap: true
recipe: replay
seed: 0
total_steps: null
generations: 2
gamma: 0.99
criterion: discounted
state_weighting: uniform
entropy:
  bonus: 0.0
  temperature: 0.0
rollout:
  envs: 2
  steps: 10
replay:
  size: 2
  sample: 1
  prefill: true
update:
  epochs: 1
  minibatches: null
  recompute: true
  advantages: raw
  target_kl: null
policy:
  width: 4
  depth: 2
  activation: relu
  init: uniform
  squash: sin
  sigma:
    init: 0.5
    min: 0.1
    max: 0.5
    log: false
critic:
  width: 4
  depth: 2
  activation: relu
  init: uniform
  weight: 1.0
  gain_rate: 0.1
optimizer:
  lr: 0.001
  eps: 1.0e-08
  max_grad_norm: null
schedule:
  lr: 1.0
  margin: 1.0
normalize:
  observations: false
  rewards: false
eval:
  every: 5
  episodes: 16
  max_steps: 10000
  seed: 0
  labels: false
device: cpu
backend: auto
output_dir: null
workers: null
checkpoint:
  seconds: null
wandb:
  mode: disabled
  project: statewise
  entity: null
labels:
  study: study
  variant: hinge
  phase: tune
  trial: 0
