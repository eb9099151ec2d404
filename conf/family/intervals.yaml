# @package _global_
# The methods that predict a number.
defaults:
  - common
  - optional /preset@_global_: ${task}/intervals
  - optional /preset@_mlp: ${task}/intervals_${network}
