format: 2
env:
  name: gym
  _target_: null
  id: CartPole-v1
  vector: null
  file: null
  digest: null
  kwargs: {}
  wrappers: []
  score_range: null
  cost: null
loss:
  name: ppo
  _target_: statewise.objectives.hinge
  digest: null
  margin: 0.2
  classifier: ratio
  advantage_as: weight
  skip: true
advantage:
  name: retrace
  _target_: statewise.advantages.retrace
  digest: null
  lambda: 0.95
  cap: false
recipe: on_policy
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
  envs: 4
  steps: 10
  group_size: null
replay:
  size: 0
  sample: 0
  prefill: false
  transitions: false
  warmup: 0
  n_step: 1
update:
  epochs: 4
  minibatches: 4
  recompute: false
  advantages: standardized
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
  activation: tanh
  layer_norm: false
  init: orthogonal
  convolutions: null
  squash: none
  masks: true
  scale_actions: true
  sigma:
    init: 1.0
    min: null
    max: null
    log: true
    state_dependent: false
critic:
  _target_: null
  kwargs: {}
  digest: null
  width: 4
  depth: 2
  activation: tanh
  layer_norm: false
  init: orthogonal
  convolutions: null
  weight: 0.5
  gain_rate: 0.1
  shared: false
optimizer:
  _target_: null
  kwargs: {}
  digest: null
  lr: 0.001
  eps: 1.0e-05
  max_grad_norm: 0.5
  weight_decay: 0.0
schedule:
  lr: 0.0
  margin: 1.0
normalize:
  observations: true
  rewards: true
  epsilon: 0.0
eval:
  every: 1
  episodes: 2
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
labels: {}
