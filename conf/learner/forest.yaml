# @package method.learner
# scikit-learn's extra trees. Add any other of their arguments with +.
_target_: riskfit.training.estimators.Forest
_partial_: true
n_estimators: 100
min_samples_leaf: 1
max_features: 0.5
