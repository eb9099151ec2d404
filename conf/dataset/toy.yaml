# Simulated: three overlapping Gaussians in the plane.
_target_: riskfit.data.toy.ToyDataset
training_rows: 2000
pool: 2000  # rows that calibrate and test
radius: 1
ambiguous: true  # label each point with its true posterior; false: with the class that made it
seed: ${seed}
