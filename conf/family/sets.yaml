# @package _global_
# What the methods that predict sets of classes share.
defaults:
  - /network: mlp
  - /optimizer: adamw
  - _self_
  - override /dataset: toy

pipeline:
  _target_: riskfit.experiment.sets.run
  _partial_: true

method:
  _target_: riskfit.training.set_method.SetMethod
  per_class: false  # a threshold, and a guarantee, for each class
  groups: []  # of classes to report on, as in [{name: tops, classes: [Coat, Shirt]}]
  calibration_share: 0.3  # of a fold's fitting rows, where the dataset has no training set of its own
  weights: null  # a safetensors file to start from
  pretraining: null  # cross-entropy first; see experiment/stutz2022_cifar10.yaml
  last_layer: false  # train only a new last layer
  rate_drops: null  # shares of the epochs after which the learning rate falls tenfold; null: cosine decay
  objective:
    label_smoothing: 0  # of the cross-entropy
  augmentation:
    _target_: riskfit.data.augmentation.Augmentation
    flip: 0
    shift: 0
    cutout: 0
    noise: 0

epochs: 30
batch_size: 200
members: 1  # models, each scored on its own
