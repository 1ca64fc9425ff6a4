"""`rcufs apply`: writing a workspace's changes to its base directory."""

import os
import random
import shutil
import stat

import pytest

import trees
import workspaces
from harness import ROOT, Place, as_root, as_user, wait_until
from workspaces import TREE, Workspace, describe

EVERYTHING = """
    echo more >>src/a; rm src/b; chmod 751 top; touch -d 2001-01-01 src/deep/c; ln -sfn top link
    mkdir -p new/er; echo new >new/er/file; ln new/er/file twin; mkfifo pipe; chmod 700 new
    echo again >>first; rmdir empty; echo file >empty
    printf x | dd of=big bs=1 seek=70000 conv=notrunc
"""


@pytest.fixture
def workspace(mount, mountpoint, user):
    return lambda *how, **more: workspaces.make(mount, mountpoint, user, *how, **more)


def test_it_writes_every_kind_of_change_and_moves_the_base_forward(workspace):
    made = workspace()
    made.fs.sh(EVERYTHING)
    before, changes = describe(made.disk), made.diff()
    assert made.apply("--dry-run").stdout.splitlines() == changes
    assert describe(made.disk) == before
    assert made.apply().stdout.splitlines() == changes
    made.assert_in_step()
    assert made.apply().stdout == ""

    made.fs.sh("echo later >>twin; rm -r src")
    made.fs.rcufs("rollback", made.fs.path, "base")
    made.assert_in_step()
    made.fs.sh("echo later >>twin; rm -r src")
    made.apply()
    made.assert_in_step()


def test_it_writes_all_that_an_archive_would_keep(workspace):
    made = workspace(":")
    made.fs.call(trees.make_assorted)
    made.apply()
    made.assert_in_step()
    assert (made.disk.path / "holes").stat().st_blocks < 1000
    made.fs.sh("chmod -R u+w .; rm -r ./*")
    made.apply()
    assert os.listdir(made.disk.path) == []


MOVES = {
    "a directory": "mv src lib",
    "a swap": "mv top x; mv big top; mv x big",
    "into its own place": "mv top x; mkdir top; mv x top/top",
    "out of its own place": "mv src/a x; rm -r src; mv x src",
    "a new link": "ln top src/top",
    "a copy takes the name": 'mv top moved; "$0" clone moved top; echo x >>moved',
    "a clone": '"$0" clone top zclone; "$0" clone top aclone; chmod 644 top',
    "read-only directories": "chmod 755 src/deep; mv src/deep/c .; chmod 555 src/deep src",
}


@as_user
@pytest.mark.parametrize("move", MOVES)
def test_moved_files_keep_their_bytes_and_links_and_older_snapshots_stay_whole(workspace, move):
    made = workspace(TREE + "chmod 555 src/deep")
    fs, original = made.fs, made.disk.call(trees.contents)
    fs.rcufs("snapshot", fs.path, "start")
    fs.run("bash", "-ec", "chmod u+w src/deep; " * ("rm -r" in MOVES[move]) + MOVES[move],
           fs.binary)
    made.apply()
    made.assert_in_step()
    fs.rcufs("rollback", fs.path, "start")
    made.apply()
    made.assert_in_step()
    assert made.disk.call(trees.contents) == original


@as_root
def test_a_moved_file_is_not_copied_and_a_link_from_outside_is_left_alone(workspace, scratch):
    made = workspace(TREE + f"ln top {scratch}/outside")
    number = (made.disk.path / "big").stat().st_ino
    made.fs.sh("mv big src/; chmod 600 top")
    made.apply()
    assert (made.disk.path / "src/big").stat().st_ino == number
    assert [oct(path.stat().st_mode)[-3:] for path in (scratch / "outside", made.disk.path / "top")
            ] == ["644", "600"]


def churn(chance, steps):
    def path():
        return "/".join(chance.choices("abc", k=chance.randint(1, 3)))

    def append(name):
        with open(name, "ab") as file:
            file.write(chance.randbytes(chance.choice([1, 70000])))

    actions = [lambda: os.makedirs(path()), lambda: append(path()), lambda: append(path()),
               lambda: os.rename(path(), path()), lambda: os.rename(path(), path()),
               lambda: os.link(path(), path(), follow_symlinks=False), lambda: os.unlink(path()),
               lambda: os.symlink("nowhere/at/all", path()), lambda: shutil.rmtree(path()),
               lambda: os.chmod(path(), chance.choice([0o700, 0o755]))]
    while steps:
        try:
            chance.choice(actions)()
            steps -= 1
        except OSError:
            pass


@as_user
@pytest.mark.parametrize("seed", range(2))
def test_the_disk_follows_random_changes_applied_in_random_parts(workspace, seed):
    made = workspace(lambda: churn(random.Random(seed), 20))
    for turn in range(8):
        chance = random.Random(f"{seed} {turn}")
        made.fs.call(churn, chance, 6)
        for command in (["rollback", made.fs.path, "base"], ["apply", made.fs.path]):
            if changes := made.diff():
                path = chance.choice(changes)[2:]
                made.fs.rcufs(*command, path)
                assert not {f"{status} {path}" for status in "AMD"} & set(made.diff())
        made.apply()
        assert describe(made.disk, ("atime", "mtime")) == describe(made.fs, ("atime", "mtime"))
        assert made.diff() == []


@as_user
def test_paths_limit_it(workspace):
    made = workspace()
    made.fs.sh("mkdir -p out/sub; echo x | tee out/sub/report out/junk top src/a; rm src/b")
    assert made.apply("out/sub/report", made.fs.path / "src/").stdout.splitlines() == [
        "A out", "A out/sub", "A out/sub/report", "M src/a", "D src/b"]
    assert made.diff() == ["A out/junk", "M top"]
    assert made.disk.sh("ls out; cat top") == "sub\ntop\n"
    for path, cause in (("typo", "no such path"), ("../x", "is outside"), ("", "is empty")):
        assert cause in made.apply(path, check=False).stderr


@as_user
def test_it_names_every_conflict_and_writes_nothing_unless_forced(workspace):
    made = workspace()
    made.fs.sh("echo ours | tee src/a src/b top added harmless; rm -r big empty; ln -sfn x link")
    made.disk.sh("""
        echo theirs | tee added big empty/theirs; rm src/b; ln -sfn y link
        cp -p src/a old; echo ONE >src/a; touch -r old src/a; echo unrelated >src/deep/c
    """)
    before = describe(made.disk)
    for flags in (["--dry-run"], []):
        result = made.apply(*flags, check=False)
        assert result.returncode == 1 and describe(made.disk) == before
        assert [line.split()[1] for line in result.stderr.splitlines() if "disk too" in line] == [
            "added:", "big:", "empty:", "link:", "src/a:", "src/b:"]
    made.apply("--force")
    assert made.disk.sh("cat src/a src/b added empty/theirs src/deep/c; readlink link") == (
        "ours\n" * 3 + "theirs\nunrelated\nx\n")
    assert made.diff() == [] and not (made.disk.path / "big").exists()


@as_user
@pytest.mark.parametrize("ours, theirs, cause", [
    ("mv top moved", "echo edited >top", "moved: needs bytes"),
    ("rmdir empty; touch empty", "touch empty/theirs", "empty: is a directory on the disk"),
    ("rm -r src/*; rmdir src; touch src", "touch src/deep/theirs", "src: is a directory on the")])
def test_force_does_not_write_what_would_lose_data(workspace, ours, theirs, cause):
    made = workspace()
    made.fs.sh(f"{ours}; echo x >big")
    made.disk.sh(theirs)
    before = describe(made.disk)
    assert cause in made.apply("--force", check=False).stderr and describe(made.disk) == before


@as_user
def test_a_directory_made_on_both_sides_is_a_conflict_if_its_modes_differ(workspace):
    made = workspace()
    made.fs.sh("mkdir -m 755 same other")
    made.disk.sh("mkdir -m 755 same; mkdir -m 700 other")
    said = made.apply(check=False).stderr
    assert "other: has changed on the disk too" in said and "same:" not in said
    assert made.disk.sh("stat -c %a other") == "700\n"


@as_user
def test_an_unreadable_file_with_a_new_mode_is_named_first(workspace):
    made = workspace(TREE + "chmod 0 top")
    made.fs.sh("chmod 600 top; echo ours >big")
    assert "top: needs bytes" in made.apply(check=False).stderr
    assert made.disk.sh("head -1 big") == "1\n"


@as_user
def test_a_socket_whose_mode_has_changed_stays_on_the_disk(workspace):
    made = workspace(lambda: os.mknod("socket", stat.S_IFSOCK | 0o666))
    made.fs.sh("chmod 600 socket")
    made.apply()
    assert (made.disk.path / "socket").is_socket()


@as_user
def test_a_part_is_not_applied_if_the_rest_would_lose_a_moved_file(workspace):
    made = workspace(TREE + "chmod 0 top")
    made.fs.sh("mv top moved; mv big large")
    assert "top: has moved" in made.apply("--force", "top", check=False).stderr
    made.apply("big")
    made.apply()
    assert made.disk.sh("chmod 400 moved; cat moved; tail -1 large") == "top\n100000\n"


@as_root
def test_an_older_snapshot_loses_no_file_when_descriptors_run_short(mount, mountpoint, user):
    disk = Place(mountpoint(user), user)
    disk.sh("mkdir d; for i in $(seq 200); do echo $i >d/$i; done")
    made = Workspace(disk, mount(f"base={disk.path}", prefix=["prlimit", "--nofile=128"]))
    made.fs.rcufs("snapshot", made.fs.path, "older")
    made.fs.sh("mv d moved")
    made.apply()
    made.fs.sh("rm -r moved")
    assert "a snapshot or a file in the workspace still needs" in made.apply(check=False).stderr
    assert len(os.listdir(disk.path / "moved")) == 200
    made.fs.rcufs("snapshot", "--delete", made.fs.path, "older")
    made.apply()
    assert os.listdir(disk.path) == []


@as_root
@pytest.mark.parametrize("old, make", [("top", "touch"), ("src", "mkdir")])
def test_a_new_name_that_the_disk_takes_for_the_old_one_is_refused(workspace, old, make):
    """The bind mount stands in for a disk that ignores case."""
    made = workspace()
    made.fs.sh(f"mv {old} {old.upper()}")
    made.disk.sh(f"{make} {old.upper()}; mount --bind {old} {old.upper()}")
    before = describe(made.disk)
    assert f"{old.upper()}: is the same on the disk" in made.apply("--force", check=False).stderr
    assert describe(made.disk) == before


@as_user
def test_a_directory_that_may_not_be_written_is_named_first(workspace):
    made = workspace()
    made.fs.sh("echo x | tee top src/a")
    ROOT.run("chown", "root", made.disk.path / "src")
    assert "src: may not be changed" in made.apply(check=False).stderr
    assert made.disk.sh("cat top") == "top\n"


@as_root
@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_it_follows_no_symlink_out_of_the_directory(workspace, mountpoint, flags):
    outside = Place(mountpoint(ROOT), ROOT)
    outside.sh("mkdir deep; echo precious | tee a b deep/c")
    made = workspace(TREE + f"ln -s {outside.path} door")
    made.fs.sh("echo ours | tee src/a src/new top; rm src/b src/deep/c; chmod 700 src")
    made.fs.sh("rm door; mkdir door; echo ours >door/a")
    made.disk.sh(f"rm -r src top; ln -s {outside.path} src; ln -s {outside.path}/a top")
    before = describe(outside)
    assert made.apply(*flags, check=False).returncode == (not flags)
    assert describe(outside) == before
    assert not flags or made.disk.sh("cat src/a top door/a") == "ours\n" * 3


@pytest.fixture
def on_rcufs(mount):
    """A workspace whose disk is another mount, which can fail."""
    def make(options=""):
        disk = mount(options, ROOT)
        disk.sh(TREE)
        return Workspace(disk, mount(f"base={disk.path}", ROOT))
    return make


def test_a_full_disk_leaves_it_as_it_was_and_a_second_run_finishes(on_rcufs):
    made = on_rcufs("size=1m")
    made.fs.sh(EVERYTHING)
    before = made.disk.call(trees.contents)
    assert "No space left" in made.apply(check=False).stderr
    assert made.disk.call(trees.contents) == before
    made.disk.rcufs("resize", made.disk.path, "10m")
    made.apply()
    made.assert_in_step()


@pytest.mark.parametrize("operation", ["rename", "unlink", "mkdir", "fsync"])
def test_after_a_failure_at_any_step_a_second_run_finishes(on_rcufs, operation):
    made = on_rcufs("crash=strict")
    made.fs.rcufs("snapshot", made.fs.path, "start")
    for after in (0, 2, 6):
        made.fs.sh(f"{EVERYTHING} mv src/deep lib; mv top x; mv lib/c top; mv x lib/c")
        made.disk.rcufs("fault", made.disk.path, "--op", operation, "--errno", "EIO",
                        "--after", after)
        assert made.apply(check=False).returncode or after
        made.disk.rcufs("fault", "--clear", made.disk.path)
        made.apply()
        assert describe(made.disk, ("atime", "mtime")) == describe(made.fs, ("atime", "mtime"))
        made.fs.rcufs("rollback", made.fs.path, "start")
        made.apply()


def test_an_edit_that_comes_while_it_works_is_not_overwritten(on_rcufs):
    made = on_rcufs("crash=strict")
    made.fs.sh("echo ours >top")
    made.disk.rcufs("fault", made.disk.path, "--op", "fsync", "--delay", 60000, "--times", 1)
    applying = ROOT.start(lambda: made.apply(check=False).stderr)
    wait_until(lambda: "fired 1" in made.disk.rcufs("fault", "--list", made.disk.path).stdout,
               "the draft to be synced")
    made.disk.sh("echo theirs >top")
    made.disk.rcufs("fault", "--clear", made.disk.path)
    assert "just changed on the disk" in applying.result()
    assert made.disk.sh("cat top; ls -A | grep rcufs || :") == "theirs\n"


def test_the_drafts_of_a_private_directory_are_private(on_rcufs):
    made = on_rcufs("crash=strict")
    made.fs.sh("mkdir -m 700 keys; echo secret >keys/new; mv top keys")
    made.disk.rcufs("fault", made.disk.path, "--op", "fsync", "--delay", 60000, "--times", 1)
    applying = ROOT.start(lambda: made.apply().returncode)
    wait_until(lambda: "fired 1" in made.disk.rcufs("fault", "--list", made.disk.path).stdout,
               "a draft to be synced")
    found = [each for each in os.listdir(made.disk.path) if each.startswith(".rcufs")]
    made.disk.rcufs("fault", "--clear", made.disk.path)
    assert (applying.result(), found) == (0, [])


def test_a_mount_without_a_base_has_nothing_to_apply(mount):
    fs = mount()
    assert "not mounted with -o base=" in fs.rcufs("apply", fs.path, check=False).stderr


SETUP = """cd "$RCUFS_DIR"; mkdir -p w/dir w/was-dir; cd w
    for name in edited gone moved chained was-file was-dir/x; do echo old $name >$name; done"""
JOB = """cd "$RCUFS_DIR"; echo new >edited; rm -rf gone was-dir was-file; echo new >was-dir
    mkdir -p made was-file; echo new >made/file
    [ -e dir/moved ] || mv moved dir/moved"""
CHAIN = '; mv chained made/chained; echo new >chained'
CHECK = """cd "$RCUFS_DIR/w" || exit
    is() {
        name=$1; shift
        for each; do [ "$(cat $name 2>/dev/null || echo none)" = "$each" ] && return; done
        exit 1
    }
    is edited "old edited" new; is gone "old gone" none; is made/file none new
    is chained "old chained" new
    [ -d was-dir ] || is was-dir new; [ -d was-file ] || is was-file "old was-file"
    grep -srqx "old moved" moved dir/moved && grep -srqx "old chained" . || exit 2
    if [ -s "$RCUFS_OUTPUT" ]; then
        is edited new; is gone none; is moved none; is made/chained "old chained"; is was-dir new
        [ -d was-file ] && ! ls -A | grep rcufs || exit 3
    fi
"""


def test_a_power_cut_at_any_moment_leaves_each_file_old_or_new(namespace, rcufs):
    command = f'"$0" run --over "$RCUFS_DIR/w" --apply sh -ec \'{JOB}{CHAIN}\' && echo applied'
    result = ROOT.run(rcufs, "crashtest", "--seeds", 8, "--setup", SETUP,
                      "--check", CHECK, "sh", "-c", command, rcufs)
    assert int(result.stdout.split()[1]) > 15, result.stdout


@pytest.mark.parametrize("flags, job", [
    ("--apply", "mkdir -p dir; gzip <gone >dir/gone.gz; rm gone"),
    ("--keep gone --keep dir/gone", "mv gone dir")])
def test_a_file_goes_only_when_its_successor_is_durable(namespace, rcufs, flags, job):
    check = 'cd "$RCUFS_DIR/w"; zcat -f gone dir/gone* 2>/dev/null | grep -q "old gone"'
    command = f'cd "$RCUFS_DIR/w"; "$0" run --over . {flags} sh -ec "{job}"'
    ROOT.run(rcufs, "crashtest", "--setup", SETUP, "--check", check, "sh", "-c", command, rcufs)


def test_after_a_power_cut_the_job_can_be_applied_again(namespace, rcufs, scratch):
    again = f'"{rcufs}" run --over "$RCUFS_DIR/w" --apply sh -ec \'{JOB}\''
    (scratch / "wanted").write_text("./chained\n./dir/moved\n./edited\n./made/file\n./was-dir\n")
    check = f"""{again} && cd "$RCUFS_DIR/w" &&
        find . -type f ! -name '.rcufs-*' ! -name moved -o -path ./dir/moved |
            sort | cmp {scratch}/wanted &&
        grep -qx new edited made/file was-dir"""
    ROOT.run(rcufs, "crashtest", "--seeds", 1, "--setup", SETUP, "--check", check,
             "sh", "-c", again)
