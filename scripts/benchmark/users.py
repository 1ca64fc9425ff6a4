"""Running a trial as an ordinary user, when root has started the benchmark."""

import ctypes
import os
import pickle
import pwd
import signal
import stat
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .process import Failed, Skipped, run

CLONE_NEWNS, PR_SET_DUMPABLE = 0x20000, 4
libc = ctypes.CDLL(None, use_errno=True)

Result = TypeVar("Result")


def become(user: pwd.struct_passwd, directory: Path) -> None:
    """Take the user's ids, in a mount namespace whose /dev/fuse has the mode that udev gives it."""
    if libc.unshare(CLONE_NEWNS):
        raise Skipped(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    run("mount", "--make-rprivate", "/")
    run("mount", "-t", "tmpfs", "tmpfs", directory)
    os.mknod(directory / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    (directory / "fuse").chmod(0o666)
    run("mount", "--bind", directory / "fuse", "/dev/fuse")
    run("umount", "--lazy", directory)
    os.setgroups([])
    os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
    os.setresuid(user.pw_uid, user.pw_uid, user.pw_uid)
    libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # or /proc/self would stay root's
    os.environ.update(HOME=str(directory), USER=user.pw_name, LOGNAME=user.pw_name)
    os.chdir("/")


def call_as(user: pwd.struct_passwd, directory: Path, action: Callable[[], Result]) -> Result:
    """Return what the action returns in a process of the user's, who is given the directory."""
    run("chown", "-hR", f"{user.pw_uid}:{user.pw_gid}", directory)
    if user.pw_uid == os.geteuid():
        return action()

    reading, writing = os.pipe()
    if not (child := os.fork()):
        outcome: object = Failed("the trial was cut short")
        try:
            become(user, directory)
            outcome = action()
        except (Failed, Skipped, OSError) as error:
            outcome = error
        except Exception:
            outcome = Failed(traceback.format_exc())
        finally:
            with open(writing, "wb") as pipe:
                pickle.dump(outcome, pipe)
            sys.stderr.flush()
            os._exit(0)

    os.close(writing)
    try:
        with open(reading, "rb") as answers:
            answer: Result | Exception = pickle.load(answers)
    except KeyboardInterrupt:
        os.kill(child, signal.SIGTERM)
        raise
    finally:
        os.waitpid(child, 0)
    if isinstance(answer, Exception):
        raise answer
    return answer
