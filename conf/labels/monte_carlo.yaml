_target_: riskfit.conformal.ambiguity.MonteCarlo
draws: 10  # labels drawn for each calibration example
