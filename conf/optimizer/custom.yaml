# @package method.optimizer
# Any optimizer; add its other arguments with +.
_target_: ???
_partial_: true
lr: 0.01
