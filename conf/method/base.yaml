# @package _global_
# No interval: decide on the prediction.
defaults: [/family/holdout, _self_]

method:
  calibrator:
    _target_: riskfit.models.calibrators.Uncalibrated
  ensemble: mean
