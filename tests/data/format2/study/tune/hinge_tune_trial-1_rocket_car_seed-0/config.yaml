format: 2
env:
  name: rocket_car
  _target_: statewise.envs.rocket_car.RocketCar
  id: null
  vector: null
  file: null
  digest: null
  kwargs: {}
  wrappers: []
  score_range:
  - -84.34
  - 161.22
  cost:
    offset: 200.0
    optimum: 38.78
loss:
  name: hinge
  _target_: statewise.objectives.hinge
  digest: null
  margin: 0.443
  classifier: log_ratio
  advantage_as: sign
  skip: true
advantage:
  name: retrace
  _target_: statewise.advantages.retrace
  digest: null
  lambda: 1.0
  cap: true
recipe: replay
network: auto
seed: 0
total_steps: null
generations: 2
earlier_budgets: []
init_from: null
gamma: 0.99
criterion: discounted
state_weighting: uniform
entropy:
  bonus: 0.0
  temperature: 0.0
rollout:
  envs: 2
  steps: 10
  group_size: null
replay:
  size: 2
  sample: 1
  prefill: true
  transitions: false
  warmup: 0
  n_step: 1
update:
  epochs: 1
  minibatches: null
  recompute: true
  advantages: raw
  target_kl: null
  sequence_steps: 16
  average: steps
  reference_kl: null
policy:
  _target_: null
  kwargs: {}
  digest: null
  width: 4
  depth: 2
  activation: relu
  layer_norm: false
  init: uniform
  convolutions: null
  squash: sin
  masks: true
  scale_actions: true
  sigma:
    init: 0.5
    min: 0.1
    max: 0.5
    log: false
    state_dependent: false
critic:
  _target_: null
  kwargs: {}
  digest: null
  width: 4
  depth: 2
  activation: relu
  layer_norm: false
  init: uniform
  convolutions: null
  weight: 1.0
  gain_rate: 0.1
  shared: false
optimizer:
  _target_: null
  kwargs: {}
  digest: null
  lr: 0.001
  eps: 1.0e-08
  max_grad_norm: null
  weight_decay: 0.0
schedule:
  lr: 1.0
  margin: 1.0
normalize:
  observations: false
  rewards: false
  epsilon: 0.0
eval:
  every: 5
  episodes: 16
  max_steps: 10000
  seed: 0
  labels: false
  sample: false
callbacks: {}
digests:
  wrappers: null
  callbacks: null
  init_from: null
per_seed: {}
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
logger: null
labels:
  study: study
  variant: hinge
  phase: tune
  trial: 1
