# @package method.score
_target_: riskfit.conformal.scores.TopK
randomised: true  # false: every set has the same size
