_target_: riskfit.models.risks.Miscoverage
