# @package method.calibrator
_target_: riskfit.models.cross.Cross
k: 5  # models
