# @package _global_
# A failing row that calibrates is one fewer to learn from, so fewer are reserved, and none in vain.
defaults: [regression_intervals, _self_]
method:
  partition:
    share: 0.15
    reserve: 29
    alpha: ${alpha}
    confidence: ${confidence}
