# @package _global_
# Conformalised quantile regression.
defaults:
  - /family/intervals
  - _self_
  - override /risk: miscoverage

method:
  objective:
    _target_: riskfit.training.objectives.Pinball
