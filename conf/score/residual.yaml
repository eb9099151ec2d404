# @package method.score
# The distance from the prediction, or beyond the two quantiles.
_target_: riskfit.models.scores.Interval
