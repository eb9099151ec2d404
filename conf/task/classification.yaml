_target_: riskfit.experiment.task.Classification
