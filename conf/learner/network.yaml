# @package method
learner: null  # the network
