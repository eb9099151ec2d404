# @package _global_
# Does training for the risk help? On the table of Fanaee-T and Gama 2013; see docs/risk-training-results.md.
defaults:
  - override /task: regression
  - override /dataset: table
  - override /learner: network

dataset: {path: bike.csv, target: count}
threshold: 450
fails: above
split: {repeats: 2}
method:
  penalty: 10  # squared error's best on simulated problems
  partition: {share: 0.25, reserve: 59, alpha: null, confidence: null}  # a large reserve steadies the margin
