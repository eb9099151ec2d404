# @package method.learner
# A blend of the network, boosting and a forest, weighted on training rows. null leaves out either of the last two.
defaults:
  - boosting@boosting
  - forest@forest
  - _self_

_target_: riskfit.training.auto.Auto
_partial_: true
rows: 25000  # that its inner folds train on between them: five of them for a small table, and one for a large
boosting:
  rounds: 500
  learning_rate: 0.08
  patience: 25
