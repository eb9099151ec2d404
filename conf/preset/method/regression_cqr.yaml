# @package _global_
method:
  penalty: 0.2  # the pinball loss pulls about a tenth as hard as a squared error
