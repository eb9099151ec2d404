# Simulated plans in two periods: 394 with 4 failing, then 594 with 15.
_target_: riskfit.clinic.simulated.SimulatedDataset
seed: 0
shift: 0.25  # how much more modulated the second period's plans are, in standard deviations
