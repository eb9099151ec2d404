# @package _global_
# Split conformal prediction.
defaults:
  - /family/intervals
  - override /risk: miscoverage
