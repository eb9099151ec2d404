defaults: [shift, _self_]

train: 2
test: 1
