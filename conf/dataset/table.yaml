_target_: riskfit.data.table.TableDataset
path: ???  # a CSV, TSV or xlsx file
target: ???  # the column of passing rates, or of class labels
id: null  # null: found by its name
features: null  # null: every column but IDs, dates and other results of the measurement
group: null  # rows that share it are one plan; null: the ID
date_order: null  # dmy or mdy, where the dates do not show it
