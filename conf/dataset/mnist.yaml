defaults: [idx, _self_]

title: MNIST
