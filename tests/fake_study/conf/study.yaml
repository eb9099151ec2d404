# The shipped config around a pipeline that needs no torch.
defaults:
  - config
  - override method: first
  - override dataset: numbers
  - override labels: null
  - override trainer: null
  - _self_

pipeline:
  _target_: fake_study.pipeline.run
  _partial_: true
labels: null
trainer: null
epochs: 4
batch_size: 8
members: 1
optimized_metric: null
tuning_share: null
