# @package _global_
# The methods that predict sets of classes.
defaults:
  - common
  - _self_
  - optional /preset/network: sets_${network}
  - override /dataset: toy
  - override /task: classification
  - override /risk: miscoverage
  - override /optimizer: adamw
  - override /score: thr

epochs: 30
batch_size: 200
members: 1  # models, each scored on its own

method:
  per_class: false  # a threshold, and a guarantee, for each class
  groups: []  # of classes to report on, as in [{name: tops, classes: [Coat, Shirt]}]
  calibration_share: 0.3  # of a fold's fitting rows, where the dataset has no training set of its own
  partition:
    share: ${method.calibration_share}
  objective:
    _target_: riskfit.training.set_objectives.CrossEntropy
    label_smoothing: 0
  penalty: 0
  rows_per_epoch: null
