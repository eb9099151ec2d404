# Monte Carlo calibration without sampling.
_target_: riskfit.conformal.ambiguity.Exact
