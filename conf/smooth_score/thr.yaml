# @package method.objective.score
_target_: riskfit.conformal.smooth.SmoothThr
