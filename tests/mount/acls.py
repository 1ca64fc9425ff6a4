"""Setting ACLs on a file that is being written."""

import contextlib
import os

import harness
from files import ACCESS_ACL, acl, opened
from harness import Child


@contextlib.contextmanager
def busy_writer(path, flags=0):
    def scribble():
        while True:
            os.write(fd, b"x")
    with opened(path, os.O_WRONLY | os.O_CREAT | flags) as fd:
        writer = Child(scribble)
        try:
            harness.wait_until(lambda: os.fstat(fd).st_size, "the first write")
            yield fd
        finally:
            writer.kill()


def check_that_acls_hold_beside_a_writer(directory, flags=0):
    for number in range(10):
        path = f"{directory}/{number}"
        with busy_writer(path, flags) as fd:
            for _ in range(20):
                os.fchmod(fd, 0o700)
                os.setxattr(fd, ACCESS_ACL, acl(6, 0, 0))
                assert not os.access(path, os.X_OK)
                os.setxattr(fd, ACCESS_ACL, acl(7, 0, 0))
                assert os.access(path, os.X_OK)
