# @package method.calibrator
_target_: riskfit.models.calibrators.Calibrator
