"""What it means for a command to be refused."""

import contextlib

from harness import ME
from trees import describe

DENIED = ("Permission denied", "Operation not permitted", "Read-only file system")


def assert_refused(done, causes=DENIED):
    __tracebackhide__ = True
    assert (done.returncode, done.stdout) == (1, ""), done
    assert any(cause.lower() in done.stderr.lower() for cause in causes), done


@contextlib.contextmanager
def unchanged(top, but=None, user=ME):
    """The block changes nothing in top, except in the directory but."""
    def state():
        return {name: facts for name, facts in describe(top, cached=False).items()
                if but is None or not f"{name}/".startswith(f"{but}/")}
    before = user.call(state)
    yield
    assert user.call(state) == before
