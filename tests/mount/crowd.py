"""Processes that keep a mount busy while a test does something to it."""

import errno
import mmap
import random
import time

from files import PAGE
from harness import wait_until

# What a program may meet when a name is removed or replaced under it.
RACED = {errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR, errno.ESTALE}


class Crowd:
    """Processes that repeat their steps until told to pause or stop."""
    RUN, PAUSE, STOP = range(3)

    def __init__(self, fs, steps, tolerated=RACED):
        self.shared = mmap.mmap(-1, PAGE)  # the order, then what each process last saw of it
        self.children = [fs.start(self.work, slot, step, tolerated)
                         for slot, step in enumerate(steps, 1)]

    def work(self, slot, step, tolerated):
        draws, rounds = random.Random(slot), 0
        try:
            while (order := self.shared[0]) != self.STOP:
                self.shared[slot] = order + 1
                if order == self.PAUSE:
                    time.sleep(0.001)
                    continue
                try:
                    step(draws)
                except OSError as error:
                    if error.errno not in tolerated:
                        raise
                rounds += 1
        finally:
            self.shared[slot] = 0xFF
        return rounds

    def tell(self, order):
        self.shared[0] = order
        wait_until(lambda: set(self.shared[1:len(self.children) + 1]) <= {order + 1, 0xFF},
                   "the processes to obey")

    def __enter__(self):
        self.tell(self.RUN)
        return self

    def __exit__(self, *_):
        self.shared[0] = self.STOP
        assert all([child.result() for child in self.children])
