# @package method.score
_target_: riskfit.conformal.scores.APS
randomised: true  # false: never empty, but larger
