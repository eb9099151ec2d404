# @package _global_
# The paper's training, with the guarantee restored by a final calibration on unseen failing plans.
defaults:
  - certified
  - _self_
  - override /learner: network

method:
  objective:
    _target_: riskfit.training.objectives.TrainingAwareRiskControl
