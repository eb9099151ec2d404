# @package _global_
# Does training for the risk help? On the table of Rana 2013; see docs/risk-training-results.md.
defaults:
  - override /task: regression
  - override /dataset: table
  - override /learner: network

dataset: {path: protein.csv, target: RMSD}
threshold: 17.5
fails: above
split: {repeats: 2}
method:
  penalty: 10  # squared error's best on simulated problems
  partition: {share: 0.25, reserve: 59, alpha: null, confidence: null}  # a large reserve steadies the margin
