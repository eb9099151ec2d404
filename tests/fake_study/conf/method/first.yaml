skill: 0.5
act: null  # what to do before answering: see pipeline.py
