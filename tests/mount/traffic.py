"""Counting the requests that reach a daemon."""

from collections import Counter

ROUNDS = 50


def requests_during(mount, work):
    """The requests of each type that ROUNDS calls of work cause, less those of asking."""
    def counts():
        return Counter({name: entry["count"] for name, entry in mount.stats()["requests"].items()
                        if name != "control"})
    counts()
    first, second = counts(), counts()
    for _ in range(ROUNDS):
        work()
    return dict(counts() - second - (second - first))
