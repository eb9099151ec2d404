# @package method.objective.quantile
_target_: riskfit.conformal.smooth.SortingQuantile
dispersion: 0.1
averaged: true  # the mean of two places, as in the published runs; false: the rank rule's place
