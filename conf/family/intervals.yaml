# @package _global_
# What the interval methods share: the network and preprocessing of He et al. 2024, with a shorter training.
pipeline:
  _target_: riskfit.experiment.intervals.run
  _partial_: true

epochs: 300
batch_size: 128
members: 3

method:
  _target_: riskfit.training.method.IntervalMethod
  preprocessing:
    _target_: riskfit.data.preprocessing.Preprocessing
    compress: false  # count large values by their logarithm
    select_below_p: 0.05  # keep the features that pass a t-test; null keeps all
    balance: true  # repeat failing rows until they match the passing ones
  target_floor: null
  network:
    _target_: riskfit.training.loop.Network
    units: 100
    activation: sigmoid
  objective:
    _target_: riskfit.training.objectives.MeanSquaredError
  optimiser:
    _target_: riskfit.training.loop.Optimiser
    learning_rate: 0.01
    anneal: false
    rows_per_epoch: null
  penalty: 0  # on the squared weights, beside the summed loss: a prior that more plans outweigh
  ensemble: envelope  # each member is calibrated alone; or mean
  guard: null
