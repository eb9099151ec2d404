# @package _global_
# Risk control on failing plans that nothing else has seen. `riskfit fit` uses this method.
defaults: [/family/intervals, _self_]

epochs: 150
batch_size: 512
members: 5

method:
  partition:
    _target_: riskfit.data.partitions.ReserveFailing
    reserve: 60
    watch: 20  # rows for the calibration step of certified_ta
    max_train: 20000
  preprocessing:
    compress: true
    select_below_p: null
    balance: false
  target_floor: 2
  network:
    units: 16
    activation: relu
  optimiser:
    learning_rate: 0.03
    anneal: true
    rows_per_epoch: 512
  penalty: 10
  ensemble: mean
  guard:
    _target_: riskfit.models.guard.Guarding
    unfamiliar_share: 0.007  # of ordinary plans; the other rules take the total to about 1 in 100
    ridge: 0.05
    caution: 0.5  # how much an unusual plan's score is lowered
  calibrator:
    _target_: riskfit.models.calibrators.RiskControl
    lenient: false
