# @package _global_
# Conformal risk control.
defaults:
  - /family/intervals
  - _self_
  - optional /preset@_last: ${task}/crc

method:
  controls: skips
  calibrator:
    lenient: true
