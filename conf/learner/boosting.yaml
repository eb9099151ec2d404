# @package method.learner
# LightGBM. Add any other of its parameters with +.
_target_: riskfit.training.estimators.Boosting
_partial_: true
rounds: 300
learning_rate: 0.05
num_leaves: 31
min_data_in_leaf: 10
feature_fraction: 0.8
