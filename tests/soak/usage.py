"""Whether memory and descriptors stay flat."""

from collections import defaultdict
from statistics import median

import psutil

MOST_MEGABYTES, MOST_DESCRIPTORS = 8, 2  # of growth. Two descriptors come and go with each look at a lock
_FEWEST_SAMPLES = 8


class Usage:
    def __init__(self):
        self._samples = defaultdict(list)

    def sample(self, phase, pids):
        for role, pid in pids.items():
            process = psutil.Process(pid)
            for span in (phase, "whole run"):
                self._samples[span, role].append((process.memory_info().rss / 1e6, process.num_fds()))

    def report(self):
        """Compares the medians of each span's first and last quarter. Returns whether all are flat."""
        is_flat = bool(self._samples)
        print(f"{'':14}{'':8}{'samples':>8}{'MB':>18}{'descriptors':>16}")
        for (span, role), samples in sorted(self._samples.items()):
            quarter = max(len(samples) // 4, 1)
            first, last = ([*map(median, zip(*part))] for part in (samples[:quarter], samples[-quarter:]))
            has_grown = last[0] - first[0] > MOST_MEGABYTES or last[1] - first[1] > MOST_DESCRIPTORS
            fault = "  GREW" if has_grown else "  TOO FEW SAMPLES" if len(samples) < _FEWEST_SAMPLES else ""
            is_flat &= not fault
            figures = f"{first[0]:9.1f} ->{last[0]:6.1f}{first[1]:9g} ->{last[1]:4g}"
            print(f"{span:14}{role:8}{len(samples):8}{figures}{fault}")
        return is_flat
