# The defaults are the two periods of the simulated cohort.
_target_: riskfit.data.splits.Shift
column: period
train: 1  # a value, or a list of them
test: 2
repeats: 3
