_target_: riskfit.models.risks.FalseNegatives
