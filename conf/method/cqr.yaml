# @package _global_
# Conformalised quantile regression.
defaults: [/family/holdout, _self_]

method:
  objective:
    _target_: riskfit.training.objectives.Pinball
  calibrator:
    _target_: riskfit.models.calibrators.Quantiles
