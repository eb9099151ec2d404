# @package method.calibrator
_target_: riskfit.models.shift.CovariateShift
penalty: 10  # on the slopes of the model behind the weights; more keeps them nearer to 1
ignored: ${oc.select:split.column,null}  # a column that this model may not see
