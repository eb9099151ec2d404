# @package _global_
# Conformal training: split CP at every minibatch.
defaults:
  - /family/intervals
  - _self_
  - override /risk: miscoverage
  - override /calibration: training_mean
  - override /learner: network

method:
  objective:
    _target_: riskfit.training.objectives.ConformalTraining
