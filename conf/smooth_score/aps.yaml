# @package method.objective.score
_target_: riskfit.conformal.smooth.SmoothAPS
dispersion: 0.1
randomised: true
