# @package method.network
# Your own module. It is given `shape` and `outputs` (or `classes`) if it asks for them; add other arguments with +.
_target_: ???
_partial_: true
