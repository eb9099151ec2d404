defaults: [shift, _self_]

train: 1
test: 2
