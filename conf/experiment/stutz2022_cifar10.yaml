# @package _global_
# Needs dataset.inputs and dataset.labels: the 50,000 training images as bytes, then the 10,000 test images.
# A ResNet-34 is trained by cross-entropy, and each method then trains a new last layer.
defaults:
  - stutz2022
  - _self_
  - override /dataset: arrays
  - override /network: resnet

epochs: 50
batch_size: 500
dataset:
  training_rows: 45000
method:
  optimizer: {lr: 0.01}
  augmentation: {flip: 0.5, shift: 4}
  last_layer: true
  pretraining:
    _target_: riskfit.training.network.Pretraining
    epochs: 150
    batch_size: 500
    lr: 0.01
