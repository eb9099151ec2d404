# @package _global_
# Does training for the risk help? On the table of Yeh 1998; see docs/risk-training-results.md.
defaults:
  - override /task: regression
  - override /dataset: table
  - override /learner: network

dataset: {path: concrete.csv, target: strength}
threshold: 18
fails: below
split: {repeats: 5}
method:
  penalty: 10  # squared error's best on simulated problems
  partition: {share: 0.25, reserve: 59, alpha: null, confidence: null}  # a large reserve steadies the margin
