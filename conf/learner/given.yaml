# @package method.learner
# An existing model's outputs: dataset.predicted, or dataset=scores.
_target_: riskfit.training.learner.Existing
_partial_: true
