# @package _global_
# The methods that predict a number.
defaults:
  - common
  - optional /preset/training: ${task}_intervals
  - optional /preset/network: ${task}_intervals_${network}
  - optional /preset/method: ${task}_${method}
