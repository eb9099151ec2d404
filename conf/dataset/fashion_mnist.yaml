# Xiao, Rasul and Vollgraf 2017.
defaults: [idx, _self_]

title: Fashion-MNIST
folder: /usr/share/datasets/fashion-mnist
source: >-
  On Debian or Ubuntu, run `apt install dataset-fashion-mnist`. Elsewhere, fetch the four IDX files from
  github.com/zalandoresearch/fashion-mnist and set dataset.folder.
names: [T-shirt, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
