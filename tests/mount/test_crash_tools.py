"""What crashtest finds in git and dpkg.

Each finding is checked against a trace of the same command: the call that the report asks for is
not there, while the change that it would have kept is.
"""

import re
import shlex

import pytest

import harness
from harness import ME

ENVIRONMENT = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in
               [("NAME", "test"), ("EMAIL", "test@localhost"), ("DATE", "2020-01-01T00:00Z")]}


class Subject:
    """A command, after a setup. Both are shell commands that run in the mount."""

    def __init__(self, rcufs, scratch, setup, command):
        self.rcufs, self.scratch = rcufs, scratch
        self.setup, self.command = (f'cd "$RCUFS_DIR" && {each}' for each in (setup, command))

    def crashtest(self, model, check, *flags):
        """Returns the report of a failure, or None."""
        result = ME.run(self.rcufs, "crashtest", "-o", f"crash={model}", *flags, "--setup",
                        self.setup, "--check", f'cd "$RCUFS_DIR" && {check}', "--", "sh", "-c",
                        self.command, env=ENVIRONMENT, check=False)
        assert result.returncode in (0, 1), result.stderr
        return result.stdout if result.returncode else None

    def trace(self):
        """Its successful calls, each as a word and paths from the mount's root."""
        log = self.scratch / "trace"
        root = ME.run(self.rcufs, "run", "--", "sh", "-ec", f"""({self.setup}) >&2
            strace -fyzqq -s0 -o {log} -e trace=/^write$,/sync,/^rename,/^link \
                sh -c {shlex.quote(self.command)} >&2; printf %s "$RCUFS_DIR" """,
                      env=ENVIRONMENT).stdout
        calls = re.findall(r"^\d+ +([a-z_]+?)(?:at2?)?\((.*)\) += ", log.read_text(), re.MULTILINE)
        calls = [(name, re.sub(r"AT_FDCWD<.*?>", "", arguments)) for name, arguments in calls]
        assert not {"sync", "syncfs"} & {name for name, _ in calls}
        return [(name.replace("fdatasync", "fsync"),
                 *(path.removeprefix(root).lstrip("/") or "."
                   for path in re.findall(r'[<"]([^<>", ]+)[>"]', arguments)))
                for name, arguments in calls]


def synced(calls):
    return {call[1] for call in calls if call[0] == "fsync"}


def quoted_after(words, report):
    return re.search(words + r" '(.*?)'", report)[1]


@pytest.fixture
def git(namespace, rcufs, scratch):
    harness.need_programs("git", "strace")
    setup = ("git init -qb main --template= && git config maintenance.auto false &&"
             "echo one > f && git add f && git commit -qm one && echo two > f")
    return lambda fsync: Subject(rcufs, scratch, setup,
                                 f"git -c core.fsync={fsync} commit -am two")


# Neither reads the index or the reflogs, so each finding is about one thing.
OBJECTS_ARE_WHOLE = "git rev-list --objects main > /dev/null && git show main > /dev/null"
COMMIT_IS_KEPT = '! test -s "$RCUFS_OUTPUT" || git log --format=%s main | grep -x two'


def test_git_without_fsync_can_leave_an_empty_file(git):
    report = git("none").crashtest("journal", OBJECTS_ARE_WHOLE)
    assert "which leaves it empty" in report
    calls = git("none").trace()
    lost = quoted_after("an fsync of", report).partition("tmp_obj_")[0]  # the rest is random
    assert any(call[0] == "write" and call[1].startswith(lost) for call in calls)
    assert synced(calls) == set()


def test_git_with_every_fsync_needs_an_ordered_journal_to_keep_its_objects(git):
    assert git("all").crashtest("journal", OBJECTS_ARE_WHOLE) is None
    report = git("all").crashtest("strict", OBJECTS_ARE_WHOLE, "--seeds", 64)
    directory = quoted_after("an fsync of the directory", report)
    assert directory.startswith(".git/objects")
    calls = git("all").trace()
    links = [call for call in calls if call[0] == "link"]
    assert any(target.startswith(directory) for _, _, target in links)
    assert {source for _, source, _ in links} <= synced(calls) and directory not in synced(calls)


def test_git_with_every_fsync_can_lose_a_commit_that_it_has_reported(git):
    report = git("all").crashtest("journal", COMMIT_IS_KEPT)
    assert "the rename of '.git/refs/heads/main.lock' to '.git/refs/heads/main'" in report
    calls = git("all").trace()
    renamed = calls.index(("rename", ".git/refs/heads/main.lock", ".git/refs/heads/main"))
    assert ".git/refs/heads/main.lock" in synced(calls[:renamed]) and not synced(calls[renamed:])


def test_git_commit_all_loses_its_index_exactly_if_it_does_not_sync_it(git):
    report = git("all").crashtest("journal", "git ls-files")
    calls = git("all").trace()
    assert ("rename", ".git/index.lock", ".git/index") in calls
    assert (report is None) == (".git/index.lock" in synced(calls))
    assert report is None or quoted_after("an fsync of", report) == ".git/index.lock"


@pytest.fixture
def dpkg(namespace, rcufs, scratch):
    """Unpacks version 2 of a package, whose one file holds its version, over version 1."""
    harness.need_programs("dpkg", "dpkg-deb", "strace")
    for name in ("DEBIAN", "opt"):
        (scratch / "package" / name).mkdir(parents=True)
    for version in "12":
        (scratch / "package/opt/f").write_text(version)
        (scratch / "package/DEBIAN/control").write_text(
            f"Package: demo\nVersion: {version}\nArchitecture: all\nMaintainer: none\n"
            "Description: demo\n")
        ME.run("dpkg-deb", "-Znone", "--build", scratch / "package", scratch / f"{version}.deb")
    words = 'dpkg --root="$RCUFS_DIR" --log=/dev/null --force-not-root'
    return lambda flag: Subject(rcufs, scratch,
                                f"mkdir -p var/lib/dpkg && {words} -i {scratch}/1.deb >&2",
                                f"{words} {flag} --unpack {scratch}/2.deb > /dev/null")


# Container images often have force-unsafe-io in their configuration.
SAFE, UNSAFE = "--refuse-unsafe-io", "--force-unsafe-io"
REPLACEMENT = ("rename", "opt/f.dpkg-new", "opt/f")
FILE_IS_WHOLE = "grep -x '[12]' opt/f"
DATABASE_IS_TRUE = FILE_IS_WHOLE + """ &&
    state=$(dpkg-query --admindir=var/lib/dpkg -Wf '${Version} ${db:Status-Status}' demo) &&
    case $state in *half-installed) ;; "$(cat opt/f) "*) ;; *) echo "$state"; false;; esac"""


def test_dpkg_with_unsafe_io_can_leave_an_empty_file(dpkg):
    report = dpkg(UNSAFE).crashtest("journal", FILE_IS_WHOLE)
    assert "leaves it empty; an fsync of 'opt/f.dpkg-new' would have kept it" in report
    calls = dpkg(UNSAFE).trace()
    assert REPLACEMENT in calls and not {"opt/f", "opt/f.dpkg-new"} & synced(calls)


def test_dpkg_needs_an_ordered_journal_for_its_database_to_be_true(dpkg):
    assert dpkg(SAFE).crashtest("journal", DATABASE_IS_TRUE, "--seeds", 4) is None
    report = dpkg(SAFE).crashtest("strict", DATABASE_IS_TRUE, "--seeds", 0)
    assert "2 unpacked" in report and quoted_after("an fsync of the directory", report) == "opt"
    calls = dpkg(SAFE).trace()
    replaced = calls.index(REPLACEMENT)
    assert "opt/f.dpkg-new" in synced(calls[:replaced]) and "opt" not in synced(calls)
    assert "var/lib/dpkg/updates" in synced(calls[replaced:])
