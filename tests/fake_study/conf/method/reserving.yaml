skill: 0.6
act: null
partition:
  reserve: 60
