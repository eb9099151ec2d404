# @package _global_
# Training-aware risk control, the method of He et al.: CRC at every minibatch.
defaults: [/family/holdout, _self_]

method:
  objective:
    _target_: riskfit.training.objectives.TrainingAwareRiskControl
  calibrator:
    _target_: riskfit.models.calibrators.TrainingMean
