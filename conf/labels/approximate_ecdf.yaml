# The ECDF correction without its margin, as in the authors' code. It guarantees nothing.
defaults: [monte_carlo, _self_]

_target_: riskfit.conformal.ambiguity.ApproximateECDF
