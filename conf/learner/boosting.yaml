# @package method.learner
# LightGBM. Add any other of its parameters with +.
_target_: riskfit.training.estimators.Boosting
_partial_: true
rounds: 1000  # at most
patience: 50  # stop when so many have not helped on held-out training rows; null takes them all
learning_rate: 0.05
num_leaves: null  # null: 4 to 127, by the number of rows
min_data_in_leaf: 10
feature_fraction: 0.7
bagging_fraction: 0.8
bagging_freq: 1
lambda_l2: 1
