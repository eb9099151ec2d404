# @package _global_
# Split conformal prediction.
defaults: [/family/holdout, _self_]

method:
  calibrator:
    _target_: riskfit.models.calibrators.Residuals
