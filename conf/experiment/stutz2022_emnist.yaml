# @package _global_
# Needs dataset.folder. The authors' code has no recipe with the class loss for this set.
defaults:
  - stutz2022
  - _self_
  - override /dataset: emnist

epochs: 75
method:
  network: {hidden: [128, 128]}
