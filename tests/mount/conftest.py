"""Fixtures for tests on real mounts.

    RCUFS_BUILD=build python3 -m pytest tests/mount

As root, the run has a mount namespace of its own and covers an ordinary user too. Anyone else
runs what needs no privilege. With CI=true a skipped test fails. Tests share nothing, so xdist's
-n may run them side by side.
"""

import contextlib
import functools
import inspect
import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sized
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "files", "differential", "refusals", "crowd", "stalls",
                               "overlays")

import harness  # noqa: E402
import rescues  # noqa: E402
import trials  # noqa: E402

DEFAULT_TIMEOUT = 60
LONGEST_DIFF = 200


def pytest_addoption(parser):
    parser.addoption("--tmpfs", action="store_true",
                     help="mount tmpfs in place of rcufs, to check what a test expects")
    parser.addoption("--writeback", action="store_true",
                     help="add that option to each mount that can have it")


def pytest_configure(config):
    config.addinivalue_line("markers", "time_limit(seconds): replaces the default time limit")
    config.addinivalue_line("markers", "options(text): mount options for the inside fixture")
    config.addinivalue_line("markers", "unsanitized: left out under ASan and TSan, as a test must "
                            "be that traces the daemon, replaces its malloc, or caps or measures "
                            "memory")
    config.addinivalue_line("markers", "write_through: left out under --writeback, since it "
                            "expects what the docs say that option changes")
    config.addinivalue_line("markers", "guest: runs only in the virtual machine of test-kernel")


def pytest_collection_modifyitems(config, items):
    unfit = {"guest": not harness.IN_GUEST, "write_through": config.getoption("--writeback", False)}
    left_out = [item for item in items if any(unfit.get(mark.name) for mark in item.iter_markers())]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Moves a test that uses the inside fixture into that mount."""
    place = pyfuncitem.funcargs.get("inside")
    if place is None:
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    place.call(pyfuncitem.obj, *(pyfuncitem.funcargs[name] for name in names))
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_assertrepr_compare(left):
    """Keeps pytest from the full diff that it makes in CI, which outlasts any time limit."""
    with pytest.MonkeyPatch.context() as patch:
        if isinstance(left, Sized) and len(left) > LONGEST_DIFF:
            patch.delenv("CI", raising=False)
        yield


@pytest.fixture(scope="session")
def top():
    """The run's directory. /var/tmp is on a disk, as spill needs, and every user can reach it."""
    path = Path(tempfile.mkdtemp(prefix="rcufs-test-", dir="/var/tmp")).resolve()
    path.chmod(0o755)
    os.umask(0o022)
    os.environ.update(RCUFS_CHECK="1", LC_ALL="C", HOME=str(path))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    os.environ.pop("TMPDIR", None)
    with rescues.kept_in(path):
        yield path
        harness.detach_under(path)
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def namespace(top):
    """Skips unless this run can mount."""
    try:
        if harness.IS_ROOT:
            (top / "dev").mkdir()
            harness.isolate(top / "dev")
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        pytest.skip(f"cannot mount FUSE filesystems here: {error}")


@pytest.fixture(scope="session")
def rcufs(top):
    """The command's path: a copy, since an ordinary user may be unable to reach the build."""
    (top / "bin").mkdir()
    copy = Path(shutil.copyfile(harness.BUILD / "fs/cli/rcufs", top / "bin/rcufs"))
    copy.chmod(0o755)
    return copy


@pytest.fixture(autouse=True)
def time_limit(request, top):
    marker = request.node.get_closest_marker("time_limit")
    with harness.watchdog(marker.args[0] if marker else DEFAULT_TIMEOUT, top):
        yield


@pytest.fixture(scope="session")
def sanitizer_logs(top):
    """Where a sanitized build reports, since a daemon in the background has no standard error."""
    path = top / "sanitizers"
    path.mkdir()
    path.chmod(0o777)
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        os.environ[name] = f"{os.environ.get(name, '')}:log_path={path}/report"
    return path


@pytest.fixture(autouse=True)
def no_sanitizer_report(sanitizer_logs):
    yield
    reports = []
    for path in sanitizer_logs.iterdir():
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    # Printed, because pytest shows only one failure of a teardown, and the daemon's comes first.
    print(*reports, sep="\n", end="", file=sys.stderr)
    assert not reports, "a sanitizer has reported a fault"


@pytest.fixture
def scratch(top):
    """An empty directory on disk that every user can write. Mounts left in it are detached."""
    path = Path(tempfile.mkdtemp(prefix="t", dir=top))
    path.chmod(0o777)
    yield path
    harness.detach_under(path)
    if not harness.IS_ROOT:
        harness.ME.run("chmod", "-R", "u+rwX", path, check=False)
    harness.ME.run("rm", "-rf", "--one-file-system", path)


@pytest.fixture(params=[harness.ROOT, harness.USER], ids=lambda user: user.name)
def user(request):
    """Runs the test as root, then as an ordinary user."""
    if request.param == harness.ROOT:
        harness.need_root("for this half of the test")
    return request.param


@pytest.fixture
def mountpoint(namespace, scratch):
    """mountpoint(user) makes an empty directory that user can mount on."""
    numbers = itertools.count()

    def make(user=harness.ME):
        if user != harness.ME:
            harness.need_root(f"to mount as {user.name}")
        path = scratch / f"mnt{next(numbers)}"
        path.mkdir()
        os.chown(path, user.uid, user.gid)
        return path
    return make


@pytest.fixture
def tmpfs(mountpoint):
    """tmpfs(options, user) mounts a harness.Tmpfs."""
    return lambda options="", user=harness.ME: harness.Tmpfs(mountpoint(user), user, options)


@pytest.fixture
def mount(request, mountpoint, tmpfs):
    """mount(options, user, inherited=False, prefix=command, env={}) mounts a harness.Mount.

    When the test ends it is unmounted, and its daemon must exit 0.
    """
    with contextlib.ExitStack() as mounted:
        def make(options="", user=harness.ME, inherited=False, **how):
            if request.config.getoption("--tmpfs", False):
                return tmpfs(options, user)
            if request.config.getoption("--writeback", False) and not re.search(
                    r"(^|,)(mem=|spill=|crash=|base=|noxattr)", options):
                options += ",writeback"
            path = mountpoint(user)
            if inherited:
                how["connection"] = harness.mount_connection(path, user)
            made = harness.Mount(request.getfixturevalue("rcufs"), path, user, options, **how)
            mounted.callback(made.close)
            return made
        yield make


@pytest.fixture
def group(scratch):
    """A new cgroup, for tests in the guest. Name it before any fixture whose processes join it."""
    path = Path("/sys/fs/cgroup") / scratch.name
    path.mkdir()
    yield path
    harness.wait_until(lambda: not (path / "cgroup.procs").read_text(), "the group to empty")
    path.rmdir()


@pytest.fixture
def fs(mount, user):
    """A mount with default options: root's, then an ordinary user's through fusermount3."""
    return mount(user=user)


@pytest.fixture
def inside(request, mount, user):
    """As fs, but the test's body runs as the mount's user, with the mount as its directory."""
    marker = request.node.get_closest_marker("options")
    return mount(marker.args[0] if marker else "", user)


@pytest.fixture
def crashtest(namespace, rcufs):
    return functools.partial(trials.run, rcufs, "crashtest")
