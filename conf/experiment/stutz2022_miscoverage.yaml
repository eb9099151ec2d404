# @package _global_
# Mis-coverage between CIFAR-100's human-made and natural classes. As in the authors' code, people are human-made.
defaults: [stutz2022_cifar100, _self_]

method:
  groups:
    - name: human-made
      classes: [2, 5, 8, 9, 10, 11, 12, 13, 16, 17, 20, 22, 25, 28, 35, 37, 39, 40, 41, 46, 48, 58, 61, 68,
                69, 76, 81, 84, 85, 86, 87, 89, 90, 94, 98]
    - name: natural
      classes: [0, 1, 3, 4, 6, 7, 14, 15, 18, 19, 21, 23, 24, 26, 27, 29, 30, 31, 32, 33, 34, 36, 38, 42,
                43, 44, 45, 47, 49, 50, 51, 52, 53, 54, 55, 56, 57, 59, 60, 62, 63, 64, 65, 66, 67, 70, 71,
                72, 73, 74, 75, 77, 78, 79, 80, 82, 83, 88, 91, 92, 93, 95, 96, 97, 99]
