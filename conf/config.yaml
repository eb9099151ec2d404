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

alpha: 0.1  # the share of misses allowed
threshold: 95  # a plan fails below this passing rate
risk: among_failing  # or all_plans, which bounds nothing useful and exists to study He et al.
confidence: null  # such as 0.95: bound this one model's miss rate, not the average over models
seed: 0

tracking: null
