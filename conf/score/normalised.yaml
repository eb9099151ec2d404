# @package method.score
# The residual over an estimate of its size.
_target_: riskfit.models.scores.Normalised
