# @package _global_
# Those that calibrate on failing rows that nothing else has seen.
defaults:
  - common
  - _self_
  - optional /preset@_global_: ${task}/reserved
  - optional /preset@_mlp: ${task}/reserved_${network}

method:
  controls: skips
  partition:
    _target_: riskfit.data.partitions.ReserveFailing
    share: 0.25  # of the failing rows, or `reserve` of them, or as many as alpha needs, whichever is most
    reserve: 59
    max_train: null
