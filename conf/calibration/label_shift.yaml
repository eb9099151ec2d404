# @package method.calibrator
_target_: riskfit.models.shift.LabelShift
