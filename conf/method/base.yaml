# @package _global_
# No interval: decide on the prediction.
defaults:
  - /family/intervals
  - _self_
  - override /risk: miscoverage
  - override /calibration: none

method:
  ensemble: mean
