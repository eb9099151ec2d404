# @package _global_
# Does training for the risk help? On the Virtual_IMRT_QA table; see docs/risk-training-results.md.
defaults:
  - override /dataset: table

dataset: {path: plans.csv, target: gpr_3_3}
split: {repeats: 10}
