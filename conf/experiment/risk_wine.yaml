# @package _global_
# Does training for the risk help? On the table of Cortez et al. 2009; see docs/risk-training-results.md.
defaults:
  - override /task: regression
  - override /dataset: table
  - override /learner: network

dataset: {path: wine.csv, target: quality}
threshold: 5
fails: below
split: {repeats: 3}
method:
  penalty: 10  # squared error's best on simulated problems
  partition: {share: 0.25, reserve: 59, alpha: null, confidence: null}  # a large reserve steadies the margin
