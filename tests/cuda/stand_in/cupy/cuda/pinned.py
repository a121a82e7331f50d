"""Copies to and from page-locked memory end only when the host waits for an event that was recorded after them."""

import threading

import numpy as np

_of_thread = threading.local()


class PinnedArray(np.ndarray):
    pass


def pending():
    return _of_thread.__dict__.setdefault("copies", [])


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies = []

    def record(self):
        self._copies = list(pending())

    def synchronize(self):
        for copy in self._copies:
            if copy in pending():
                pending().remove(copy)
                copy()
