_target_: riskfit.data.splits.Time
column: null  # null: the table's date column, or its row order if it has none
test_share: 0.2
repeats: 3
