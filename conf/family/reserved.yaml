# @package _global_
# Those that calibrate on failing rows that nothing else has seen.
defaults:
  - common
  - _self_
  - optional /preset/training: ${task}_reserved
  - optional /preset/network: ${task}_reserved_${network}

method:
  controls: skips
  partition:
    _target_: riskfit.data.partitions.ReserveFailing
    share: 0.25  # of the failing rows, or `reserve` of them, or as many as alpha needs, whichever is most
    reserve: 59
    max_train: null
