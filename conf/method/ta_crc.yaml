# @package _global_
# Training-aware risk control, the method of He et al.: CRC at every minibatch.
defaults:
  - /family/intervals
  - _self_
  - override /calibration: training_mean
  - override /learner: network

method:
  objective:
    _target_: riskfit.training.objectives.TrainingAwareRiskControl
  controls: skips
