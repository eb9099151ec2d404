# @package method.network
_target_: riskfit.models.classifiers.mlp
_partial_: true
hidden: [64, 64]  # [] is a linear model
