"""Raises a Ctrl-C at each point of a trainer's work where Python could, one after another, and goes on each time.

Those points are where a function begins, and where one that is written in C returns. A hang ends with a traceback.
"""

import faulthandler
import itertools
import sys

from graphfeed import RemoteGraphDataset

transport, stride = sys.argv[1], int(sys.argv[2])
dataset = RemoteGraphDataset(batch_size=30, transport=transport, device="cpu", timeout=3600)
sys.unraisablehook = lambda _: None  # Python itself drops those that strike as a finalizer begins


def work():
    """It opens a stream, seeks in it, makes a call, and closes."""
    batches = [next(iter(dataset)), *(batch for batch in dataset)]
    dataset.column("sample_index")
    dataset.close()
    return [index for batch in batches for index in batch["sample_index"].tolist()]


def is_interrupted_at(point):
    points = itertools.count()

    def strike(_frame, event, _argument):
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return next(points) > point


expected = work()
assert expected == [*range(30), *range(120)]
for point in itertools.count(0, stride):
    faulthandler.dump_traceback_later(60, exit=True)
    if not is_interrupted_at(point):
        break
    assert work() == expected, point
print(point // stride)
