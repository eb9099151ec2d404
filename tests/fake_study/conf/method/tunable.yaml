skill: 0.6
act: null
x: 0.5  # tuning_specificity peaks at 0.3, and above 0.9 the job fails
