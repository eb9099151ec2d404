# @package _global_
# The preprocessing and training of He et al. 2024, with fewer epochs and members.
epochs: 300
members: 3

method:
  preprocessing: {drop_constant: true, select_below_p: 0.05, balance: true}
  ensemble: envelope
  standardize: false
  penalty: 0
  rows_per_epoch: null
  optimizer: {lr: 0.01}
  scheduler: {_target_: riskfit.training.schedules.constant}
