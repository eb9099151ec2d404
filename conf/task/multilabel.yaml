_target_: riskfit.experiment.task.Multilabel
