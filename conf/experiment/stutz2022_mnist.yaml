# @package _global_
# Needs dataset.folder.
defaults:
  - stutz2022
  - _self_
  - override /dataset: mnist

epochs: 50
method:
  network: {hidden: []}
