# @package method.score
_target_: riskfit.conformal.scores.SAPS
randomised: true
penalty: 0.2  # lambda, for each position after the first
