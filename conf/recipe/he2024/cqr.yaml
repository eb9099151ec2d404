# @package _global_
# The paper moves each end by that model's own absolute residuals.
method:
  score:
    _target_: riskfit.models.scores.EachEnd
