# @package _global_
# He et al. 2024: five members, three stratified 60/20/20 splits.
# Its other two scenarios are split=period_1_to_2 and split=period_2_to_1.
defaults:
  - override /split: pooled

epochs: 1500
members: 5
