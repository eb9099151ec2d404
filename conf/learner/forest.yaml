# @package method.learner
# scikit-learn's extra trees. Add any other of their arguments with +.
_target_: riskfit.training.forest.Forest
_partial_: true
n_estimators: 100
rows_per_tree: 40000  # with more rows, each tree sees a random sample
min_samples_split: 5
max_features: 0.5
