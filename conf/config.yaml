# Every key, with its default, is in docs/configuration.md; `--cfg job` prints the values that will run.
# Values set in these files beat a preset, so the defaults live beneath it, in pipeline/spec/.
defaults:
  - _self_
  - algo: ppo
  - env: cartpole
  - search: null
  - experiment: null
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: disabled
  - override hydra/job_logging: disabled

hydra:
  output_subdir: null  # each job's folder holds its resolved config
