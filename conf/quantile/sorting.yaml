# @package method.objective.quantile
_target_: riskfit.conformal.smooth.SortingQuantile
dispersion: 0.1
averaged: false  # true: the mean of two places, as in the published runs
