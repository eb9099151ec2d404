_target_: riskfit.models.risks.AllPlans
