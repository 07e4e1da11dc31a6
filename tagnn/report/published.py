"""Figures from Tables 1 to 3 of Guo, Ling and Chen, IEEE Access 8 (2020), doi 10.1109/ACCESS.2020.3023685."""

DATASETS = ("30music", "nowplaying", "tmall")
STATISTICS = {
    "Users": (16_462, 7_967, 14_815),
    "Items": (58_290, 30_673, 44_518),
    "Sessions": (128_773, 126_249, 155_187),
    "Events": (1_481_092, 976_702, 1_180_493),
    "Events a session": (11.50, 7.73, 7.60),
    "Sessions a user": (7.82, 15.85, 10.47),
}
# Recall@20 and MRR@20, for each dataset.
ACCURACY = {
    "pop": ((0.0098, 0.0025), (0.0206, 0.0061), (0.0954, 0.0503)),
    "item_knn": ((0.0114, 0.0027), (0.0351, 0.0074), (0.1424, 0.0461)),
    "narm": ((0.2115, 0.1284), (0.1015, 0.0504), (0.2844, 0.1790)),
    "i3gn": ((0.2651, 0.1326), (0.1183, 0.0518), (0.3152, 0.2208)),
    "binn": ((0.2472, 0.1312), (0.1156, 0.0576), (0.2727, 0.1620)),
    "a_pgnn": ((0.2632, 0.1421), (0.1288, 0.0597), (0.3073, 0.2294)),
    "tagnn_plain": ((0.2443, 0.1374), (0.1327, 0.0511), (0.2946, 0.1835)),
    "tagnn_no_time": ((0.2671, 0.1391), (0.1425, 0.0593), (0.3104, 0.2145)),
    "tagnn_no_neighbours": ((0.2638, 0.1457), (0.1422, 0.0601), (0.3274, 0.2197)),
    "tagnn": ((0.2843, 0.1548), (0.1574, 0.0669), (0.3594, 0.2451)),
}
NOTE = "'Published' figures are Guo, Ling and Chen's (2020). They are from a different sample of this dataset."
MISPRINTS = "For Nowplaying's MRR, the paper's Table 3 prints 0.601 for (-N), and .0639 for the full model."
