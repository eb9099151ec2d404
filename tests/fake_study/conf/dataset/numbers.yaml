_target_: fake_study.pipeline.Numbers
path: null
target: gpr
features: null
