_target_: riskfit.data.splits.KFold
k: 5
repeats: 3
