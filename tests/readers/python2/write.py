"""Wrote the pickles beside it, under Python 2.7 with numpy 1.16."""

import collections
import pickle

import numpy as np

rows = [{"row": np.array([-1.5, at]), "score": np.float32(-at), "raw": bytearray([255, at])} for at in range(3)]
for protocol in (0, 2):
    for name, samples in [("plain", rows), ("counters", [collections.Counter(row) for row in rows])]:
        with open(name + str(protocol) + ".pkl", "wb") as file:
            pickle.dump(samples, file, protocol)
