# @package _global_
# What the interval methods share. Each file of method/ starts from a family.
pipeline:
  _target_: riskfit.experiment.intervals.run
  _partial_: true

epochs: 300
batch_size: 128
members: 3
