# @package _global_
# Conformal risk control.
defaults:
  - /family/intervals
  - _self_
  - optional /preset/objective: ${task}_crc

method:
  controls: skips
  calibrator:
    lenient: true
