defaults: [monte_carlo, _self_]

_target_: riskfit.conformal.ambiguity.ECDF
delta: 0.01  # the chance that the guarantee fails
