# The job that a Hydra launcher is given: train the population that a manifest lists.
defaults:
  - _self_
  - override hydra/sweeper: statewise
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

manifest: null

hydra:
  output_subdir: null
  job: {chdir: false}
  sweep: {subdir: ""}
