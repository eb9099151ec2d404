# @package _global_
# The same network and protocol, with training that was tuned on dataset.holdout=10000. Every method gets it.
defaults:
  - stutz2022
  - _self_
  - override /optimizer: adamw

epochs: 280
batch_size: 500
method:
  optimizer: {lr: 0.01, weight_decay: 0.2}
  rate_drops: null
  objective: {label_smoothing: 0.01}
  augmentation: {flip: 0.2, noise: 0.4}
