# Later entries win. An environment picks its recipe, and the presets fill in what suits the pair.
defaults:
  - _self_
  - advantage: retrace
  - recipe: on_policy
  - env: rocket_car
  - loss: weighted_hinge  # On the car it is the paper's hinge: see config/defaults.py.
  - network: auto
  - logger: none
  - optional preset/env: ${env}-${recipe}
  - optional preset/loss: ${loss}-${recipe}
  - optional preset/tuned: ${env}-${loss}-${recipe}

seed: 0
total_steps: 100_000
generations: null
init_from: null

gamma: 0.99
criterion: discounted
state_weighting: uniform
entropy: {bonus: 0.0, temperature: 0.0}

policy:
  width: 64
  depth: 2
  activation: tanh
  layer_norm: false
  init: orthogonal
  convolutions: null
  masks: true
  squash: none
  scale_actions: true
  sigma: {init: 1.0, min: null, max: null, log: true, state_dependent: false}
  _target_: null
  kwargs: {}
critic:
  width: 64
  depth: 2
  activation: tanh
  layer_norm: false
  init: orthogonal
  convolutions: null
  shared: false
  weight: 1.0
  gain_rate: 0.1
  _target_: null
  kwargs: {}
replay: {transitions: false, warmup: 0, n_step: 1}
rollout: {group_size: null}
update: {sequence_steps: 16, average: steps, reference_kl: null}
optimizer: {weight_decay: 0.0, _target_: null, kwargs: {}}
normalize: {epsilon: 0.0}
schedule: {lr: 1.0, margin: 1.0}

eval: {every: null, episodes: 16, max_steps: 10_000, seed: 0, labels: false, sample: false}
callbacks: {}

earlier_budgets: []  # Filled in when a run is extended.

device: cpu
backend: auto
workers: null
output_dir: null
checkpoint: {seconds: null}
wandb:
  mode: ${oc.env:WANDB_MODE,offline}
  project: ${oc.env:WANDB_PROJECT,statewise}
  entity: ${oc.env:WANDB_ENTITY,null}
