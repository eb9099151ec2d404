# @package _global_
# Romano et al. 2019: a fifth of the rows test, and the rest are halved between training and calibration.
# Needs dataset.path and dataset.target. Run it with method=cp and method=cqr.
defaults:
  - override /method: cqr
  - override /task: regression
  - override /dataset: table
  - override /split: pooled
  - override /learner: network

task:
  relative: true
split:
  repeats: 20
method:
  partition: {share: 0.5}
