# @package method.learner
_target_: riskfit.training.estimators.Sklearn
_partial_: true
estimator:
  _target_: ???  # such as sklearn.linear_model.Ridge; add its arguments with +
