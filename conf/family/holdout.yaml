# @package _global_
# The paper's methods calibrate on a random quarter of the rows that are not tested.
defaults: [intervals, _self_]

method:
  partition:
    _target_: riskfit.data.partitions.Holdout
    share: 0.25
