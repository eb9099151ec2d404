# @package method.objective.quantile
_target_: riskfit.conformal.smooth.CheapQuantile
neighbours: 4
