"""A flush policy of your own.

nearmem embed zipf:alpha=0.9,rows=1e7 --policy frugal,examples/own_policy.py
"""

import numpy as np

import nearmem


class Deadline(nearmem.FlushPolicy):
    """Flushes a write in the last step before it is read, or else when it is four steps old.

    Waiting lets a newer value of a row replace an older one that was never sent.
    """

    MOST_AGE = 4

    def rank(self, due, made):
        return np.minimum(due, made + self.MOST_AGE)

    def flush_up_to(self, step, stalled):
        return step if stalled else step + 1
