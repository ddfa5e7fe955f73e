"""Raises a Ctrl-C at each point of a trainer's work where Python could, one after another, and goes on each time.

Those points are where a function begins, and where one that is written in C returns. A hang ends with a traceback.
"""

import faulthandler
import itertools
import sys
import time

from graphfeed import RemoteGraphDataset

transport, stride = sys.argv[1], int(sys.argv[2])
dataset = RemoteGraphDataset(batch_size=30, transport=transport, device="cpu", timeout=3600)
dropped = []  # by Python itself, where they strike as a finalizer begins
sys.unraisablehook = lambda _: dropped.append(True)


def work():
    """It opens a stream, seeks in it, makes a call, and closes."""
    batches = [next(iter(dataset)), *(batch for batch in dataset)]
    dataset.column("sample_index")
    dataset.close()
    return [index for batch in batches for index in batch["sample_index"].tolist()]


def is_interrupted_at(point):
    points = itertools.count()
    dropped.clear()

    def strike(_frame, event, _argument):
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        work()
        sys.setprofile(None)
        if next(points) <= point:
            return False
        for _ in range(0 if dropped else 1000):  # one that struck inside a finalizer comes again
            time.sleep(0.01)
        assert dropped, f"the Ctrl-C at point {point} was lost"
    except KeyboardInterrupt:
        pass
    return True


expected = work()
assert expected == [*range(30), *range(120)]
for point in itertools.count(0, stride):
    faulthandler.dump_traceback_later(60, exit=True)
    if not is_interrupted_at(point):
        break
    assert work() == expected, point
print(point // stride)
