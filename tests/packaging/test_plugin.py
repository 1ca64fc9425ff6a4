"""pytest_rcufs, tried by running pytest on small suites."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import confine
import manual
from harness import (ME, ROOT, SOURCE, USER, as_root, as_user, mounts_under, need_programs,
                     wait_until)

HEAD = """
import errno, os, shutil, subprocess, time
from pathlib import Path
import pytest
from pytest_rcufs import RcufsError

def kind(path):
    return subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", path], text=True).strip()

def listing(tree):
    return sorted(subprocess.check_output(
        ["find", ".", "-printf", "%p %M %n %l", "-type", "f", "-printf", " %Ts ",
         "-exec", "cat", "{}", ";", "-false", "-o", "-printf", r"\\0"], cwd=tree).split(b"\\0"))

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)
"""
SITE = """
    mkdir -p temporary fixtures/site/{a/b,empty}
    cd fixtures/site
    echo page >index.html; echo deep >a/b/file; echo 'exit 0' >run; chmod 755 run
    ln -s a/b/file link
    find . -type f -exec touch -d 2020-01-01 {} +
    tar -czf ../site.tar.gz .; zip -qry ../site.zip .
"""
WRECKING = """
    @pytest.mark.parametrize("source", ["site", "site.tar.gz", "site.zip"])
    @pytest.mark.parametrize("wreck", [
        "echo more >>index.html; rm link; mv a z; touch new; chmod 0 z/b run",
        "rm -r ./*; chmod 0 .", 'rm -r "$PWD"', 'mv "$PWD" "$PWD.moved"',
        'rm -r "$PWD"; mkdir "$PWD"', 'rm -r "$PWD"; ln -s "$OLDPWD/fixtures/site" "$PWD"', ":"])
    def test(fresh_tree, source, wreck):
        tree = fresh_tree(f"fixtures/{source}")
        assert listing(tree) == listing("fixtures/site")
        note(f"{kind(tree)} {tree.stat().st_dev} {tree}")
        subprocess.run(["sh", "-ec", f'cd "$0"; {wreck}', tree], check=True)
"""
COPYING = "pytest_rcufs: fresh_tree made plain copies"


@pytest.fixture(scope="module")
def plugin(top):
    """Where pip has installed it."""
    source = shutil.copytree(SOURCE / "integrations/pytest", top / "plugin-source")
    ME.run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps",
           "--no-build-isolation", "--target", top / "plugin", source)
    return top / "plugin"


class Suite:
    def __init__(self, directory, user, environment):
        self.path, self.user, self.environment = directory, user, environment

    def start(self, code, *arguments, prefix=(), env=None, confined=None, **options):
        (self.path / "test_it.py").write_text(HEAD + textwrap.dedent(code))
        return (ROOT if confined else self.user).popen(
            *prefix, sys.executable, "-m", "pytest", "-q", "-rs", "-Werror", "-pno:cacheprovider",
            *arguments, cwd=self.path, env={**self.environment, **(env or {})}, text=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **(confined or {}), **options)

    def run(self, code, *arguments, status=0, **options):
        process = self.start(code, *arguments, **options)
        output = process.communicate()[0]
        assert process.returncode == status, output
        assert self.files_left() == []
        wait_until(lambda: not self.processes_left(), "the run's processes to end")
        return output

    def notes(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.path / "notes").read_text().splitlines()
        return []

    def files_left(self):
        return mounts_under(self.path) + os.listdir(self.path / "temporary")

    def processes_left(self):
        found = []
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if bytes(self.path / "temporary") in (command := file.read_bytes()):
                    found.append(command)
        return found


@pytest.fixture
def suite(mountpoint, user, plugin, path):
    need_programs("zip", "unzip")
    directory = mountpoint(user)
    user.run("bash", "-ec", SITE, cwd=directory)
    return Suite(directory, user, {"PATH": path, "PYTHONPATH": plugin, "RCUFS_DIR": "",
                                   "TMPDIR": directory / "temporary"})


@pytest.mark.parametrize("user, workers", [(ROOT, 0), (USER, 2)], ids=["root", "user-xdist"])
def test_each_test_gets_a_whole_tree_of_its_own_on_one_mount(suite, workers):
    output = suite.run(WRECKING, f"-n{workers}", "--basetemp=base")
    kinds, devices, trees = map(set, zip(*map(str.split, suite.notes())))
    assert (kinds, len(devices), len(trees)) == ({"fuse.rcufs"}, 1, 21)
    assert COPYING not in output


@as_user
def test_the_example_in_the_docs_passes(suite):
    [example] = manual.blocks("pytest.md", "`fresh_tree`", "python")
    assert "1 passed" in suite.run(example)
    assert not (suite.path / "fixtures/site/config.ini").exists()


@as_user
def test_a_tree_is_rolled_back_unless_something_could_still_write_to_it(suite):
    suite.run("""
        kept = []

        def take(fresh_tree, **how):
            tree = fresh_tree("fixtures/site", **how)
            assert (tree / "index.html").read_text() == "page\\n"
            note((tree / "run").stat().st_ino)
            return tree

        def test_first(fresh_tree):
            kept.append(take(fresh_tree))

        def test_an_old_path_leads_nowhere(fresh_tree):
            tree = take(fresh_tree)
            assert not kept.pop().exists()
            kept.append(open(tree / "index.html", "a"))

        def test_a_late_write_goes_elsewhere(fresh_tree):
            tree = take(fresh_tree)
            with kept.pop() as file:
                file.write("late")
            assert (tree / "index.html").read_text() == "page\\n"

        def test_no_reuse(fresh_tree):
            take(fresh_tree, reuse=False)

        def test_two_at_once(fresh_tree):
            (take(fresh_tree) / "index.html").unlink()
            take(fresh_tree)
    """)
    first, second, third, unshared, fourth, other = suite.notes()
    assert first == second and third == fourth
    assert len({first, third, unshared, other}) == 4


LEFTOVER = """
    import sys

    # How a process takes hold of the tree, and what it does once the next test has begun.
    HOLDS = {
        "directory": ("os.chdir(tree + '/a')", "open('../index.html', 'w')"),
        "descriptor": ("fd = os.open(page, os.O_RDWR)", "os.write(fd, b'late')"),
        "directory's descriptor": ("fd = os.open(tree, os.O_PATH)",
                                   "os.unlink('index.html', dir_fd=fd)"),
        "mapping": ("fd = os.open(page, os.O_RDWR); pages = mmap.mmap(fd, 0); os.closerange(3, 9)",
                    "pages[:4] = b'late'; pages.flush()"),
        "path": ("pass", "os.makedirs(tree, exist_ok=True); open(page, 'w')"),
        "concealed": ("os.chdir(tree); ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)",  # not dumpable
                      "open('index.html', 'w')"),
        "bind mount": ("libc = ctypes.CDLL(None); "
                       "assert not libc.unshare(0x20000) or not libc.unshare(0x10020000); "
                       "assert not libc.mount(tree.encode(), b'/mnt', None, 0x1000, None)",
                       "open('/mnt/index.html', 'w')"),
    }
    SERVANT = '''if 1:
        import contextlib, ctypes, mmap, os, sys
        print(flush=True)
        tree = input(); page = tree + "/index.html"
        exec(sys.argv[1]); print(flush=True); input()
        with contextlib.suppress(OSError):
            exec(sys.argv[2])
    '''

    @pytest.fixture(scope="module", params=[
        (kind, early) for kind in HOLDS for early in (False, True)
        if (kind, early) != ("concealed", True)], ids=str)
    def servant(request):
        kind, early = request.param
        started = []

        def get():
            if not started:
                started.append(subprocess.Popen([sys.executable, "-Sc", SERVANT, *HOLDS[kind]],
                                                stdin=-1, stdout=-1, text=True))
                assert started[0].stdout.readline()
            return started[0]
        if early:
            get()
        return get

    def test_leaves_a_process(fresh_tree, servant):
        tree = fresh_tree("fixtures/site")
        print(tree, file=servant().stdin, flush=True)
        assert servant().stdout.readline()

    def test_is_out_of_its_reach(fresh_tree, servant):
        tree = fresh_tree("fixtures/site")
        servant().communicate("go\\n")
        assert servant().returncode == 0 and listing(tree) == listing("fixtures/site")
"""


def test_no_process_of_one_test_reaches_the_tree_of_the_next(suite):
    assert "26 passed" in suite.run(LEFTOVER)


@as_user
def test_pytest_steps_out_of_a_tree_which_is_then_reused(suite):
    suite.run("""
        start = Path.cwd()

        @pytest.mark.parametrize("way", ["os", "monkeypatch", "os"])
        def test(monkeypatch, fresh_tree, way):
            assert Path.cwd() == start
            tree = fresh_tree("fixtures/site")
            note((tree / "run").stat().st_ino)
            (os if way == "os" else monkeypatch).chdir(tree / "a")
    """)
    assert len(suite.notes()) == 3 and len(set(suite.notes())) == 1


@as_user
def test_a_bad_source_raises_its_cause_and_spoils_nothing(suite):
    suite.run("""
        def test(fresh_tree):
            with pytest.raises(FileNotFoundError, match="missing"):
                fresh_tree("missing")
            whole = Path("fixtures/site.tar.gz").read_bytes()
            Path("-odd, name").write_bytes(whole[:len(whole) // 2])
            with pytest.raises(RcufsError, match="odd, name"):
                fresh_tree("-odd, name")
            Path("-odd, name").write_bytes(whole)
            assert listing(fresh_tree("-odd, name")) == listing("fixtures/site")

        def test_a_read_only_source(fresh_tree):
            os.chmod("fixtures/site/a", 0o555)
            (fresh_tree("fixtures/site/a") / "new").touch()
    """)


SIZE = """
    def test(fresh_tree):
        found = os.statvfs(fresh_tree("fixtures/site"))
        assert found.f_blocks * found.f_frsize == 5 << 20
"""


@as_user
def test_the_configuration_gives_the_mount_its_options(suite):
    suite.run(SIZE, "-orcufs_options=size=5m")
    output = suite.run(SIZE, "-orcufs_options=size=much", status=1)
    assert "RcufsError" in output and "much" in output and COPYING not in output


@as_user
def test_it_uses_the_mount_of_rcufs_run(suite, rcufs):
    prefix = [rcufs, "run", "-o", "size=5m", "--", "sh", "-ec", '"$@"; echo "[$(ls $TMPDIR)]"', ""]
    assert suite.run(SIZE, prefix=prefix).endswith("\n[]\n")


@as_user
def test_it_uses_another_users_mount_from_a_container_without_privileges(suite, mount):
    need_programs("bwrap")
    host = mount("size=5m", ROOT)
    USER.run("mkdir", host.path / "job")
    output = suite.run(SIZE + textwrap.indent("def test_skips(rcufs_disk): pass", "    ") + "\n" +
                       WRECKING.replace("def test(", "def test_wrecks("), prefix=[
        "bwrap", "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev",
        "--proc", "/proc", "--bind", suite.path, suite.path, "--bind", host.path / "job", "/mnt",
        "--setenv", "RCUFS_DIR", "/mnt"])
    assert "22 passed, 1 skipped" in output and COPYING not in output
    assert os.listdir(host.path / "job") == []
    wait_until(lambda: host.stats()["inodes"] == 2, "the trees and their snapshots to be freed")


@as_user
@pytest.mark.parametrize("lack, cause", [
    ("device", "/dev/fuse"), ("command", "rcufs is not installed"), ("mount", "RCUFS_DIR")])
def test_without_a_mount_it_copies_and_says_why_once(suite, scratch, lack, cause):
    if lack == "device":
        how = {"confined": confine.confined(USER, confine.closed_device(scratch))}
    elif lack == "command":
        installed = shutil.which("rcufs", path="/usr/bin:/bin")
        how = {"env": {"PATH": "/usr/bin:/bin"}, "confined": installed and confine.confined(
            USER, confine.replaced(installed, "", scratch))}
    else:
        how = {"env": {"RCUFS_DIR": scratch}}
    output = suite.run(WRECKING, "-n2", "--basetemp=base", **how)
    assert "21 passed" in output and output.count(COPYING) == 1
    assert cause in output.partition(COPYING)[2]
    assert not any(note.startswith("fuse") for note in suite.notes())


@as_user
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_is_left_after_the_run_is_cut_short(suite, workers, ending):
    process = suite.start("""
        @pytest.mark.parametrize("number", range(4))
        def test(fresh_tree, rcufs_disk, number):
            with open(fresh_tree("fixtures/site") / "index.html"), open(rcufs_disk / "file", "w"):
                note("started")
                time.sleep(60)
    """, f"-n{workers}", "--basetemp=base", start_new_session=True)
    wait_until(lambda: len(suite.notes()) >= max(workers, 1) or process.poll() is not None,
               "the tests to start", 30)
    assert len(mounts_under(suite.path)) == 1 + max(workers, 1), process.communicate()
    os.killpg(process.pid, ending)
    process.communicate()
    if ending == signal.SIGINT:
        assert suite.files_left() == []
    wait_until(lambda: not suite.files_left() and not suite.processes_left(), "the clean-up")


@as_root
def test_a_run_that_uses_no_fixture_makes_nothing(suite):
    suite.run("def test(): assert os.listdir('temporary') == []")


@as_user
def test_the_crash_and_fault_examples_pass_and_catch_a_missing_fsync(suite):
    [example] = manual.blocks("pytest.md", "Power loss and disk faults", "python")
    assert "2 passed" in suite.run(example)
    output = suite.run(example.replace("os.fsync(file.fileno())", ""), status=1)
    assert "1 failed, 1 passed" in output and "in ('old', 'new')" in output


@as_user
def test_crashes_and_faults_take_their_arguments(suite):
    assert "7 passed" in suite.run("""
        def sync_another_file(disk):
            (disk / "made").mkdir()
            with open(disk / "other", "w") as file:
                os.fsync(file.fileno())

        def test_strict(rcufs_disk, rcufs_crash):
            sync_another_file(rcufs_disk)
            rcufs_crash()
            assert os.listdir(rcufs_disk) == []

        @pytest.mark.rcufs_options("crash=journal")
        def test_journal(rcufs_disk, rcufs_crash):
            sync_another_file(rcufs_disk)
            rcufs_crash()
            assert (rcufs_disk / "made").exists()

        def outcomes(disk, names):
            def attempt(name):
                try:
                    (disk / name).mkdir()
                except OSError as error:
                    return error.errno
            return [attempt(name) for name in names]

        def test_counts(rcufs_disk, rcufs_fault):
            rcufs_fault("mkdir", "unlink", errno=errno.EIO, path="-*", after=1, times=2)
            assert outcomes(rcufs_disk, ["-a", "b", "-c", "-d", "-e"]) == [
                None, None, errno.EIO, errno.EIO, None]

        def test_chance(rcufs_disk, rcufs_fault):
            rcufs_fault("mkdir", errno="EDQUOT", chance=0.5, seed=0)
            assert set(outcomes(rcufs_disk, map(str, range(40)))) == {None, errno.EDQUOT}
            rcufs_fault.clear()
            assert set(outcomes(rcufs_disk, map(str, range(40, 80)))) == {None}

        def test_delay(rcufs_disk, rcufs_fault):
            rcufs_fault("mkdir", delay=100)
            began = time.monotonic()
            (rcufs_disk / "slow").mkdir()
            assert time.monotonic() - began >= 0.1

        def test_effects(rcufs_disk, rcufs_fault, rcufs_crash):
            rcufs_fault("write", short=True, times=1)
            with open(rcufs_disk / "f", "wb", 0) as file:
                assert file.write(b"data") == 2
            rcufs_fault("read", corrupt=True)
            assert (rcufs_disk / "f").read_bytes() != b"da"
            rcufs_fault("close", crash=True)
            with pytest.raises(OSError, match="Input/output"):
                (rcufs_disk / "f").read_bytes()
            rcufs_crash()
            assert os.listdir(rcufs_disk) == []

        def test_a_bad_rule(rcufs_fault):
            with pytest.raises(RcufsError, match="rcufs: .*levitate"):
                rcufs_fault("levitate", errno="EIO")
    """)


def test_a_tests_snapshot_does_not_reach_the_next(suite):
    suite.run("""
        @pytest.mark.parametrize("turn", range(2))
        def test(fresh_tree, turn):
            subprocess.run(["rcufs", "snapshot", fresh_tree("fixtures/site"), "mine"], check=True)
    """)


@as_user
def test_a_directory_is_loaded_and_not_written_through_the_mount(suite):
    suite.run("""
        import json

        def test(fresh_tree):
            tree = fresh_tree("fixtures/site")
            stats = json.loads(subprocess.check_output(["rcufs", "stats", "--json", tree]))
            assert stats["requests"]["write"]["count"] == 0 and (tree / "run").read_text()
    """)


@as_user
@pytest.mark.parametrize("env", [{}, {"RCUFS_DIR": "/"}], ids=["mounted", "copying"])
def test_a_single_file_is_lent_with_its_journal_in_a_directory_of_its_own(suite, env):
    assert "3 passed" in suite.run("""
        import sqlite3

        @pytest.fixture(scope="module")
        def database():
            still_open = sqlite3.connect("app.db", isolation_level=None)
            still_open.executescript("pragma journal_mode=wal; create table t as select 1")
            yield "app.db"
            assert still_open.execute("select count(*) from t").fetchone() == (1,)
            still_open.close()

        @pytest.mark.parametrize("turn", range(2))
        def test(fresh_tree, database, turn):
            copy = fresh_tree(database)
            assert sorted(os.listdir(copy.parent)) == ["app.db", "app.db-wal"]
            connection = sqlite3.connect(copy, isolation_level=None)
            connection.execute("insert into t values (2)")
            assert connection.execute("select count(*) from t").fetchone() == (2,)
            connection.close()
            (copy.parent / "stray").touch()

        def test_an_archive_as_a_file(fresh_tree):
            copy = fresh_tree("fixtures/site.zip", unpack=False)
            assert copy.read_bytes() == Path("fixtures/site.zip").read_bytes()
            assert fresh_tree("fixtures/site.zip").is_dir()
    """, env=env)


@as_user
def test_a_wider_scope_keeps_its_tree_from_test_to_test(suite):
    (suite.path / "test_later.py").write_text(textwrap.dedent("""
        import sys

        def test():
            assert [tree.exists() for tree in sys.modules["test_it"].lent] == [False, True]
    """))
    assert "3 passed" in suite.run("""
        lent = []

        @pytest.fixture(scope="module")
        def trees(fresh_tree_module, fresh_tree_session):
            lent.extend(lend("fixtures/site") for lend in (fresh_tree_module, fresh_tree_session))
            return lent

        @pytest.mark.parametrize("turn", range(2))
        def test(trees, fresh_tree, turn):
            assert [(tree / "mark").exists() for tree in trees] == [bool(turn)] * 2
            assert not (fresh_tree("fixtures/site") / "mark").exists()
            for tree in trees:
                (tree / "mark").touch()
    """)


@as_user
@pytest.mark.parametrize("workers", [0, 2])
def test_only_a_failed_tests_trees_are_kept(suite, workers):
    output = suite.run("""
        @pytest.mark.parametrize("word", ["good", "../bad"])
        def test(fresh_tree, fresh_tree_module, monkeypatch, word):
            tree = fresh_tree("fixtures/site")
            monkeypatch.chdir(tree)
            Path("index.html").write_text(word)
            if word != "good":
                fresh_tree_module(tree / "a")
                assert False
    """, "--rcufs-keep=kept/here", f"-n{workers}", "--basetemp=base", status=1)
    first, second = sorted((suite.path / "kept/here").iterdir())
    assert (first.name, second.name) == ("test_it.py-test-..-bad", "test_it.py-test-..-bad.2")
    assert (first / "index.html").read_text() == "../bad" and (second / "b/file").exists()
    assert f"is kept in {first}" in output
