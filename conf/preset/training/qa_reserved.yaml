# @package _global_
# For a few hundred plans, of which few fail. `riskfit fit` uses these.
epochs: 150
batch_size: 512
members: 5

method:
  partition: {share: 0.5, reserve: 60, max_train: 20000}
  preprocessing: {compress: true, drop_constant: true}
  target_floor: 2
  guard:
    _target_: riskfit.models.guard.Guarding
    unfamiliar_share: 0.007  # of ordinary plans; the other rules take the total to about 1 in 100
    ridge: 0.05
    caution: 0.5  # how much an unusual plan's score is lowered
  standardize: false
  penalty: 10
  rows_per_epoch: 512
  watch: 20
  optimizer: {lr: 0.03}
  scheduler: {_target_: riskfit.training.schedules.linear}
