# @package _global_
# Conformal training: split CP at every minibatch.
defaults: [/family/holdout, _self_]

method:
  objective:
    _target_: riskfit.training.objectives.ConformalTraining
  calibrator:
    _target_: riskfit.models.calibrators.TrainingMean
