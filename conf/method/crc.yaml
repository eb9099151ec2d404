# @package _global_
# Conformal risk control.
defaults: [/family/holdout, _self_]

method:
  calibrator:
    _target_: riskfit.models.calibrators.RiskControl
    lenient: true  # with too few failing plans, use the largest score and give up the certificate
