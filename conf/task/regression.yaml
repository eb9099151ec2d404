# @package _global_
defaults:
  - override /learner: auto

task:
  _target_: riskfit.experiment.task.Regression
  relative: false  # divide the targets by their mean size
