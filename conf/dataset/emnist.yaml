# The 52 letters of EMNIST's byclass set (Cohen et al. 2017), balanced.
defaults: [idx, _self_]

title: EMNIST
parts: [emnist-byclass-train, emnist-byclass-test]
names: [A, B, C, D, E, F, G, H, I, J, K, L, M, "N", O, P, Q, R, S, T, U, V, W, X, "Y", Z,
        a, b, c, d, e, f, g, h, i, j, k, l, m, "n", o, p, q, r, s, t, u, v, w, x, "y", z]
first_label: 10
per_class: 2200
pool: 15600
