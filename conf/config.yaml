# Later entries win, and the command line wins over all.
defaults:
  - _self_
  - dataset: simulated
  - split: kfold
  - labels: monte_carlo
  - trainer: cpu
  - method: certified  # also picks the pipeline, and sets epochs, batch_size and members
  - experiment: none
  - optional recipe: ${experiment}/${method}  # an experiment's values for one method
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

alpha: 0.1  # the share of misses allowed
threshold: 95  # a plan fails below this passing rate
risk: among_failing  # or all_plans, which bounds nothing useful and exists to study He et al.
confidence: null  # such as 0.95: bound this one model's miss rate, not the average over models
seed: 0

tracking:  # tracking=null keeps a run out of MLflow
  uri: ${oc.env:MLFLOW_TRACKING_URI,outputs/mlflow.db}  # an SQLite file, or a server's address
  experiment: riskfit

hydra:
  job:
    name: riskfit
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: ""  # empty: each job's folder is named after its settings and data
