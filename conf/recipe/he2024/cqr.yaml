# @package _global_
# The paper moves each end by that model's own absolute residuals.
method:
  calibrator:
    _target_: riskfit.models.calibrators.Residuals
