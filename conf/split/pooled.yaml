_target_: riskfit.data.splits.Pooled
test_share: 0.2
repeats: 3
