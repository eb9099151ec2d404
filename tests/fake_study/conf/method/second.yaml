skill: 0.7
act: null  # what to do before answering: see pipeline.py
