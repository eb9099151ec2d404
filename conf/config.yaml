# Later entries win, and the command line wins over all.
defaults:
  - _self_
  - dataset: simulated
  - split: kfold
  - labels: monte_carlo
  - trainer: cpu
  - callbacks: null
  - method: certified  # brings the groups task, risk, learner, network, optimizer, score and calibration
  - experiment: none
  - optional recipe: ${experiment}/${method}  # an experiment's values for one method
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

pipeline:
  _target_: riskfit.experiment.pipeline.run
  _partial_: true

alpha: 0.1  # the level that the risk must keep to
confidence: null  # such as 0.95: bound this one model's risk, not the average over models
threshold: null  # a row fails when its target is past this; null gives intervals alone
fails: below  # or above
by: null  # a column: the guarantee then holds for each of its values
refit: false  # keep a model that leaves no rows for testing, and not the first fold's
optimized_metric: null  # a tuning_* metric, for a search
tuning_share: null  # of the rows, set aside for those metrics; a fifth with optimized_metric
seed: 0

callbacks: {}
ckpt_path: null  # a checkpoint, or a folder of them such as an earlier run's, to resume from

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
