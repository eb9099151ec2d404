# @package method.calibrator
_target_: riskfit.models.shift.Adaptive
gamma: 0.01  # the step of the level
column: ${oc.select:split.column,null}  # the time; null: the table's dates, or its row order
