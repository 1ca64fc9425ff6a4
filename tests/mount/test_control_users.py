"""Other users may do with a command what they could do by hand, and never more."""

import dataclasses
import io
import json
import os
import stat
import tarfile

import pytest

from files import ACCESS_ACL
from harness import MIB, OTHER, ROOT, USER, is_mounted, need_programs, need_root, wait_until
from refusals import assert_refused, unchanged
from trees import contents, describe

CLUB = 54999  # a supplementary group, which no request carries
GUEST = dataclasses.replace(OTHER, groups=(CLUB,))
NO_SNAPSHOT = ("no such snapshot",)


class Shared:
    """Root's mount. The guest owns home, and root owns tree."""

    def __init__(self, fs):
        self.fs, self.path = fs, fs.path
        self.root("""
            mkdir -p home tree/a/b; chown $GUEST:$GUEST home
            echo top >tree/top; echo deep >tree/a/b/file; ln -s a/b/file tree/link""")

    def root(self, script):
        return self.fs.sh(script, env={"GUEST": GUEST.uid, "CLUB": CLUB})

    def by_hand(self, script, **options):
        return GUEST.run("bash", "-ec", script, cwd=self.path, **options)

    def rcufs(self, *words, user=GUEST, **options):
        __tracebackhide__ = True
        return user.run(self.fs.binary, *words, cwd=self.path, **options)

    def refuses(self, *words, user=GUEST, **how):
        __tracebackhide__ = True
        with unchanged(self.path):
            assert_refused(self.rcufs(*words, user=user, check=False), **how)


@pytest.fixture
def shared(request, mount):
    need_root("to act as other users")
    need_programs("setfacl", "setfattr")
    marker = request.node.get_closest_marker("options")
    return Shared(mount(marker.args[0] if marker else "", ROOT))


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def test_anyone_may_see_the_stats(shared):
    for where in (".", "home"):
        assert json.loads(shared.rcufs("stats", "--json", where).stdout)["pid"] == shared.fs.pid


@pytest.mark.options("size=8m")
def test_resize_save_and_unmount_stay_with_the_owner(shared, scratch):
    shared.root("chown $GUEST .")
    for words in (["resize", shared.path, "1m"], ["save", shared.path, scratch / "out.tar"],
                  ["unmount", shared.path], ["unmount", "--lazy", "--no-save", shared.path]):
        shared.refuses(*words)
    assert is_mounted(shared.path) and shared.fs.stats()["size"] == 8 * MIB
    assert not (scratch / "out.tar").exists()


def test_a_clone_is_what_the_users_own_cp_would_make(shared):
    shared.root("""
        cd tree; ln top a/second; mkfifo fifo; chmod 1777 a/b; chown 1234:1234 a
        touch own half; chown $GUEST:$GUEST own; chown $GUEST:0 half; chmod 6700 own half
        setfattr -n user.note -v kept top; setfattr -n trusted.note -v secret top
        setfacl -m u:1234:rw a/b/file; setfacl -dm u:1234:rwx a""")
    shared.by_hand("cp -a tree home/copy; mkdir home/filled")
    shared.rcufs("clone", "tree", "home/clone")
    shared.rcufs("clone", "--into", "tree", "home/filled")
    copy, clone, filled = (describe(shared.path / "home" / name)
                           for name in ("copy", "clone", "filled"))
    assert clone == copy
    assert {**filled, ".": None} == {**copy, ".": None}
    assert filled["."]["owner"] == (GUEST.uid, GUEST.gid)


@pytest.mark.parametrize("source", ["tree", "tree/top"])
def test_a_clone_carries_no_privilege(shared, source):
    shared.root("""
        chmod 6755 tree/top tree/a/b/file; setfacl -m u:1234:r tree/top
        for name in user.note trusted.note security.note; do setfattr -n $name -v x tree/top; done
        setfattr -n security.capability -v 0x0100000280000000000000000000000000000000 tree/top
        mkdir -m 2777 team""")
    with unchanged(shared.path, but="team"):
        shared.rcufs("clone", source, "team/clone")
    clone = shared.path / "team/clone"
    top = clone / "top" if source == "tree" else clone
    for path in [top, *clone.glob("a/b/file")]:
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (GUEST.uid, 0o755)
    assert sorted(os.listxattr(top)) == [ACCESS_ACL, "user.note"]


UNREADABLE = {
    "file": "chmod 600 tree/a/b/file",
    "unlistable directory": "chmod 711 tree/a/b",
    "unsearchable directory": "chmod 744 tree/a/b",
    "unlistable top": "chmod 711 tree",
    "own group denied": "chgrp $GUEST tree/a/b/file; chmod 604 tree/a/b/file",
    "supplementary group denied": "chgrp $CLUB tree/a/b/file; chmod 604 tree/a/b/file",
    "ACL denies the user": "setfacl -m u:$GUEST:- tree/a/b/file",
    "ACL denies a directory": "setfacl -m u:$GUEST:x tree/a",
    "ACL denies the group": "setfacl -m g:$GUEST:- tree/a/b/file",
    "ACL denies a supplementary group": "setfacl -m g:$CLUB:- tree/a/b/file",
    "ACL is masked": "setfacl -m u:$GUEST:r,m::x tree/a/b/file",
}


@cases("change", UNREADABLE)
def test_what_cannot_be_read_is_neither_cloned_nor_snapshotted(shared, change):
    shared.root(change)
    shared.by_hand("mkdir home/empty")
    inodes = shared.fs.stats()["inodes"]
    shared.refuses("clone", "tree", "home/clone")
    shared.refuses("clone", "--into", "tree", "home/empty")
    shared.refuses("snapshot", "tree", "s")
    wait_until(lambda: shared.fs.stats()["inodes"] == inodes, "the refused copies to be freed")
    assert shared.by_hand("cp -a tree home/copy", check=False).returncode == 1


@cases("change", {
    "by its group": "chgrp $GUEST tree/a/b/file; chmod 640 tree/a/b/file",
    "by an ACL": "chmod 700 tree/a; setfacl -m u:$GUEST:rx tree/a",
    "by an ACL's group": "chmod 600 tree/top; setfacl -m g:$GUEST:r tree/top",
    "by owning it": "chown -R $GUEST tree/a; chmod 0 tree/a/b/file tree/a/b",
})
def test_what_can_be_read_is_cloned_and_snapshotted(shared, change):
    shared.root(change)
    shared.rcufs("clone", "tree", "home/clone")
    assert contents(shared.path / "home/clone") == contents(shared.path / "tree")
    shared.root("mkdir -m 777 tree/a/open")
    shared.rcufs("snapshot", "tree", "s")
    assert shared.rcufs("diff", "--exit-code", "tree", "s").stdout == ""


@cases("change", {
    "unreadable": "chmod 600 tree/a/b/file",
    "out of reach": "chmod 700 tree/a",
    "character device": "rm tree/a/b/file; mknod -m 666 tree/a/b/file c 240 0",
    "block device": "rm tree/a/b/file; mknod -m 666 tree/a/b/file b 240 0",
})
def test_a_file_that_cp_cannot_copy_is_not_cloned(shared, change):
    shared.root(change)
    for source in ("tree/a/b/file", "tree/a/b"):
        shared.refuses("clone", source, "home/clone")
    assert shared.by_hand("cp -a tree/a/b/file home", check=False).returncode == 1


def archive(path, *members):
    """Each member is the attributes of a TarInfo."""
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for fields in members:
            member = tarfile.TarInfo()
            for key, value in fields.items():
                setattr(member, key, value)
            tar.addfile(member, io.BytesIO(b"x" * member.size))
    return path


UNWRITABLE = {
    "mode": "chmod 755 $d",
    "supplementary group denied": "chgrp $CLUB $d; chmod 757 $d",
    "ACL denies the user": "chmod 777 $d; setfacl -m u:$GUEST:rx $d",
    "ACL denies a supplementary group": "chmod 777 $d; setfacl -m g:$CLUB:rx $d",
    "unsearchable": "chmod 766 $d",
}


@cases("change", UNWRITABLE)
def test_nothing_is_put_where_the_user_cannot_write(shared, scratch, change):
    shared.root(f"d=home/closed; mkdir $d; {change}")
    shared.refuses("clone", "tree", "home/closed/new")
    shared.refuses("clone", "tree/top", "home/closed/new")
    shared.refuses("clone", "--into", "tree", "home/closed")
    shared.refuses("load", archive(scratch / "in.tar", {"name": "file"}), "home/closed/new")
    assert shared.by_hand("mkdir home/closed/new", check=False).returncode == 1


@cases("change", UNWRITABLE)
def test_a_user_who_can_write_nowhere_in_a_tree_takes_no_snapshot_of_it(shared, change):
    shared.root(f"d=tree/a/closed; mkdir $d; {change}")
    inodes = shared.fs.stats()["peak_inodes"]
    shared.refuses("snapshot", "tree", "s")
    assert shared.fs.stats()["peak_inodes"] == inodes
    assert shared.rcufs("snapshot", "--list", "tree", user=ROOT).stdout == ""


def test_the_owner_lists_and_deletes_every_users_snapshots(shared):
    def listed(user):
        return shared.rcufs("snapshot", "--list", "home", user=user).stdout.splitlines()
    longest = "n" * 255
    theirs, own = f"uid:{GUEST.uid}:{longest}", f"uid:{GUEST.uid}:s"
    shared.root("chmod 777 home")
    before = shared.fs.stats()["inodes"]
    for user, name in [(GUEST, longest), (GUEST, "s"), (USER, "s"), (ROOT, own)]:
        shared.rcufs("snapshot", "home", name, user=user)
    assert listed(ROOT) == [theirs, own, f"uid:{USER.uid}:s", own]
    assert listed(USER) == ["s"]
    shared.refuses("snapshot", "--delete", "home", theirs, user=USER, causes=NO_SNAPSHOT)
    shared.refuses("rollback", "home", theirs, user=ROOT, causes=NO_SNAPSHOT)

    shared.rcufs("snapshot", "--delete", "home", own, user=ROOT)
    assert listed(GUEST) == [longest, "s"]
    for name in listed(ROOT):
        shared.rcufs("snapshot", "--delete", "home", name, user=ROOT)
    assert (listed(ROOT), shared.fs.stats()["inodes"]) == ([], before)


def test_filling_anothers_directory_leaves_it_theirs(shared):
    shared.root("mkdir -m 1777 drop")
    shared.by_hand("mkdir -m 700 home/source; touch home/source/file; "
                   "setfacl -m u:1234:rwx,d:u:1234:rwx home/source")
    before = describe(shared.path / "drop", without=("mtime",))["."]
    shared.rcufs("clone", "--into", "home/source", "drop")
    assert describe(shared.path / "drop", without=("mtime",))["."] == before
    assert (shared.path / "drop/file").stat().st_uid == GUEST.uid


def test_what_a_user_loads_is_theirs_and_carries_no_privilege(shared, scratch):
    notes = {f"SCHILY.xattr.{space}.note": "x" for space in ("user", "trusted", "security")}
    path = archive(scratch / "in.tar", {"name": ".", "type": tarfile.DIRTYPE, "mode": 0o755},
                   {"name": "implied/program", "mode": 0o6755, "size": 3, "pax_headers": notes},
                   {"name": "theirs", "uid": 1234, "gid": 1234})
    with unchanged(shared.path, but="home"):
        shared.rcufs("load", path, "home/loaded")
    loaded = describe(shared.path / "home/loaded")
    assert {facts["owner"] for facts in loaded.values()} == {(GUEST.uid, GUEST.gid)}
    program = loaded["implied/program"]
    assert (program["mode"], program["xattrs"]) == ("-rwxr-xr-x", {"user.note": b"x"})


def test_a_user_loads_no_device_and_no_archive_that_they_cannot_read(shared, scratch):
    path = archive(scratch / "in.tar", {"name": "first"},
                   {"name": "device", "type": tarfile.CHRTYPE, "devmajor": 240, "mode": 0o666})
    shared.rcufs("load", path, "home/loaded")
    assert os.listdir(shared.path / "home/loaded") == ["first"]
    archive(path, {"name": "secret"}).chmod(0o600)
    shared.refuses("load", path, "home/secret")


@cases("members", {
    "dots": [{"name": "../../tree/top", "size": 1}],
    "absolute": [{"name": "/tree/top", "size": 1}],
    "symlink": [{"name": "out", "type": tarfile.SYMTYPE, "linkname": "../../tree"},
                {"name": "out/top", "size": 1}],
    "absolute symlink": [{"name": "out", "type": tarfile.SYMTYPE, "linkname": "/tree"},
                         {"name": "out/top", "size": 1}],
    "hard link": [{"name": "out", "type": tarfile.LNKTYPE, "linkname": "../../tree/top"}],
    "absolute hard link": [{"name": "out", "type": tarfile.LNKTYPE, "linkname": "/tree/top"}],
})
def test_an_archive_reaches_nothing_outside_its_destination(shared, scratch, members):
    with unchanged(shared.path, but="home"):
        done = shared.rcufs("load", archive(scratch / "in.tar", *members), "home/loaded",
                            check=False)
    assert (done.returncode, os.listdir(shared.path / "home")) in [(0, ["loaded"]), (1, [])], done


OPEN_TREE = "mv tree home; cd home; chmod 777 tree tree/a tree/a/b"


@cases("change", {
    **{name: f"d=tree/a/b; {change}" for name, change in UNWRITABLE.items()},
    "unlistable": "chmod 733 tree/a/b",
    "sticky": "chmod 1777 tree/a/b",
    "sticky top": "chmod 1777 tree",
    "sticky parent": "chown 0 .; chmod 1777 .",
    "unwritable parent": "chown 0:0 .; chown -R $GUEST tree",
    "parent's ACL": "chown 0:0 .; chmod 777 .; setfacl -m u:$GUEST:rx .",
})
def test_what_rm_cannot_remove_stays_whole(shared, change):
    shared.root(f"{OPEN_TREE}; {change}")
    shared.refuses("remove", "home/tree")
    assert shared.by_hand("rm -rf home/tree", check=False).returncode == 1


@cases("change", {
    "another's unreadable files": "chmod 0 tree/top tree/a/b/file",
    "by an ACL": "chmod 700 tree/a/b; setfacl -m u:$GUEST:rwx tree/a/b",
    "an own file in a sticky directory": "chmod 1777 tree/a/b; chown $GUEST tree/a/b/file",
    "an own sticky directory": "chmod 1777 tree/a/b; chown $GUEST tree/a/b",
    "an own closed directory": "chmod 0 tree/a/b; chown $GUEST tree/a/b",
    "another's empty directory": "mkdir -m 700 tree/a/empty",
    "links to what is closed": "mkdir -m 700 ../closed; ln tree/top ../closed; "
                               "ln -s ../../closed tree/out",
})
def test_what_rm_can_remove_goes(shared, change):
    shared.root(f"{OPEN_TREE}; {change}")
    shared.rcufs("remove", "home/tree", "home/missing")
    assert os.listdir(shared.path / "home") == []
    if "../closed" in change:
        assert contents(shared.path / "closed") == {"top": b"top\n"}


def test_a_sticky_directory_protects_single_files(shared):
    shared.root("touch theirs; chmod 666 theirs")
    shared.by_hand("touch mine")
    shared.refuses("remove", "theirs")
    shared.rcufs("remove", "mine")
    assert sorted(os.listdir(shared.path)) == ["home", "theirs", "tree"]


def test_a_user_rolls_back_their_own_changes_beside_what_is_anothers(shared):
    shared.root("mv tree home")
    shared.by_hand("cd home; mkdir own; echo one >own/file; chmod 500 own")
    before = describe(shared.path)
    shared.rcufs("snapshot", "home", "s")
    shared.by_hand("cd home; chmod 700 own; echo two >own/file; mkdir -p new/x; chmod 0 new own")
    assert "M own/file\n" in shared.rcufs("diff", "home", "s").stdout
    shared.rcufs("rollback", "home", "s")
    assert describe(shared.path) == before


@cases("change", {
    "a changed file": "echo new >tree/a/b/file",
    "a new file": "touch tree/a/b/new",
    "a deleted file": "rm tree/a/b/file",
    "a renamed file": "mv tree/top tree/a",
    "a file's mode": "chmod 444 tree/top",
    "a directory's mode": "chmod 555 tree/a/b",
    "a directory's ACL": "setfacl -m u:1234:- tree/a/b",
    "a directory's xattr": "setfattr -n user.note -v x tree/a/b",
    "a new closed tree": "mkdir -m 700 new; touch new/file",
    "a new file in a sticky directory": "touch sticky/new",
    "a changed file in a sticky directory": "echo new >sticky/file",
    "a directory that was taken away": "chown 0:0 own",
    "a directory that an ACL has closed": "touch open/new; setfacl -m u:$GUEST:rx open",
    "the top, taken away": "chown 0:0 .",
})
def test_a_rollback_undoes_nothing_that_the_user_could_not(shared, change):
    shared.root("mv tree home; cd home; mkdir -m 1777 sticky; mkdir -m 777 open; touch sticky/file")
    shared.by_hand("mkdir home/own; touch home/own/file")
    shared.rcufs("snapshot", "home", "s")
    shared.by_hand("touch home/mine")
    shared.root(f"cd home; {change}")
    shared.refuses("rollback", "home", "s")


@cases("change", {
    "deleted": "rm program", "disarmed": "chmod 755 program", "closed": "chmod 4700 program",
    "replaced": "rm program; echo fixed >program", "moved away": "mv program ../tree",
})
def test_a_rollback_brings_back_no_set_user_id_file_of_anothers(shared, change):
    shared.root("cd home; echo flawed >program; chmod 4755 program")
    shared.rcufs("snapshot", "home", "s")
    shared.root(f"cd home; {change}")
    before = describe(shared.path)
    with unchanged(shared.path, but="home"):
        done = shared.rcufs("rollback", "home", "s", check=False)
    if done.returncode:
        assert_refused(done)
        assert describe(shared.path) == before
    else:
        restored = describe(shared.path)["home/program"]
        assert (restored["owner"][0], restored["mode"]) == (GUEST.uid, "-rwxr-xr-x")


def test_a_rollback_brings_back_no_device(shared):
    shared.root("mknod -m 666 home/device c 240 0; chown $GUEST:$GUEST home/device")
    done = shared.rcufs("snapshot", "home", "s", check=False)
    if done.returncode:
        assert_refused(done)
    else:
        shared.root("rm home/device")
        shared.refuses("rollback", "home", "s")


def test_a_rollback_leaves_a_directory_that_was_moved_out(shared):
    shared.by_hand("mkdir home/own; echo one >home/own/file")
    before = contents(shared.path / "home")
    shared.rcufs("snapshot", "home", "s")
    shared.root("mkdir -m 700 closed; mv home/own closed; touch closed/own/secret")
    assert shared.rcufs("diff", "home", "s").stdout.count("secret") == 0
    with unchanged(shared.path, but="home"):
        shared.rcufs("rollback", "home", "s")
    assert contents(shared.path / "home") == before


def test_a_rollback_changes_nothing_through_a_hard_link(shared):
    shared.root("ln tree/top home/link")
    shared.rcufs("snapshot", "home", "s")
    shared.root("echo new >tree/top")
    done = shared.rcufs("rollback", "home", "s", check=False)
    assert (shared.path / "tree/top").read_text() == "new\n"
    if done.returncode:
        assert_refused(done)
    else:
        link = shared.path / "home/link"
        assert (link.read_text(), link.stat().st_uid) == ("top\n", GUEST.uid)


@pytest.mark.parametrize("user", [GUEST, ROOT], ids=lambda user: user.name)
@cases("making", {
    "the file first": "echo one >f; mkdir -m 777 sub; ln f sub/g",
    "the directory first": "mkdir -m 777 sub; echo one >f; ln f sub/g",
    "names on both sides": "echo one >f; ln f e; mkdir -m 777 sub; ln f sub/g; ln f h",
})
def test_a_rollback_adds_no_link_to_a_file_that_is_also_outside(shared, making, user):
    shared.root(f"mkdir -m 777 out; cd home; {making}")
    names = [name for name, data in contents(shared.path / "home").items() if data]
    shared.rcufs("snapshot", "home", "s", user=user)
    shared.by_hand("mv home/sub out")
    shared.rcufs("rollback", "home", "s", user=user)
    inside = [(shared.path / "home" / name).stat() for name in names]
    assert {(each.st_ino, each.st_uid, each.st_nlink) for each in inside} == {
        (inside[0].st_ino, user.uid, len(names))}
    outside = (shared.path / "out/sub/g").stat()
    assert (outside.st_uid, outside.st_nlink) == (0, 1)


@cases("change", {
    "new": "mkdir -m 711 new; touch new/secret",
    "closed": "touch tree/a/secret; chmod 711 tree/a",
    "closed by an ACL": "touch tree/a/secret; setfacl -m g:$CLUB:x tree/a",
    "closed at the top": "touch secret; chown 0:0 .; chmod 711 .",
})
def test_a_diff_lists_no_name_that_ls_would_not(shared, change):
    shared.root("mv tree home")
    shared.rcufs("snapshot", "home", "s")
    shared.root(f"cd home; {change}")
    assert "secret" not in shared.by_hand("ls -R home", check=False).stdout
    for flags in ([], ["--json"]):
        done = shared.rcufs("diff", *flags, "home", "s", check=False)
        assert "secret" not in done.stdout + done.stderr
        if done.returncode:
            assert_refused(done)


def test_a_refusal_names_nothing_that_ls_would_not(shared):
    shared.root("mkdir -m 700 home/closed; touch home/closed/secret; chmod 0 home/closed/secret")
    for words in (["clone", "home", "copy"], ["snapshot", "home", "s"], ["remove", "home"]):
        done = shared.rcufs(*words, check=False)
        assert_refused(done)
        assert "secret" not in done.stderr


@pytest.mark.parametrize("maker", [USER, ROOT], ids=lambda user: user.name)
def test_a_snapshot_is_private_to_its_maker(shared, maker):
    shared.root("chmod 777 home")
    shared.rcufs("snapshot", "home", "s", user=maker)
    shared.by_hand("touch home/later")
    assert shared.rcufs("snapshot", "--list", "home").stdout == ""
    for words in (["rollback"], ["diff"], ["snapshot", "--delete"]):
        shared.refuses(*words, "home", "s", causes=NO_SNAPSHOT)

    shared.rcufs("snapshot", "home", "s")
    shared.rcufs("snapshot", "--replace", "home", "s")
    assert shared.rcufs("diff", "home", "s").stdout == ""
    shared.rcufs("snapshot", "--delete", "home", "s")
    assert "A later\n" in shared.rcufs("diff", "home", "s", user=maker).stdout


@pytest.mark.options("size=4m,nr_inodes=40")
@pytest.mark.parametrize("removal", ["rm -r", "remove"])
@pytest.mark.write_through
def test_a_users_snapshots_are_charged_until_their_directory_goes(shared, removal):
    def use():
        return [shared.fs.stats()[key] for key in ("used", "inodes")]
    before = use()
    shared.by_hand("mkdir home/job; cd home/job; touch {1..10}; head -c 3M /dev/zero >big")
    shared.rcufs("snapshot", "home/job", "s")
    shared.refuses("snapshot", "home/job", "more", causes=["no space left"])
    done = shared.by_hand("cd home/job; rm big; head -c 3M /dev/zero >big", check=False)
    assert "No space left" in done.stderr
    shared.by_hand(f"{shared.fs.binary} remove home/job" if removal == "remove" else "rm -r home/*")
    wait_until(lambda: use() == before, "the snapshot to be freed")


@pytest.mark.options("size=1m,nr_inodes=100")
@cases("filling", {"inodes": "touch {1..40}",
                   "xattrs": "touch {1..8}; setfattr -n user.x -v $(printf %050000d) *"})
def test_rollbacks_do_not_take_a_user_far_past_the_limits(shared, filling):
    shared.by_hand(f"mkdir -p home/job/sub; cd home/job/sub; {filling}")
    shared.rcufs("snapshot", "home/job", "s")
    done = shared.by_hand(f"""cd home; for round in {{1..9}}; do
        mv job/sub $round; {shared.fs.binary} rollback job s; done""", check=False)
    assert_refused(done, ["no space left"])
    stats = shared.fs.stats()
    assert stats["inodes"] <= 200 and stats["used"] <= 2 * MIB
    shared.rcufs("remove", "home/1", "home/2")
    wait_until(lambda: not shared.rcufs("rollback", "home/job", "s", check=False).returncode,
               "room for the rollback")


def test_being_root_of_a_user_namespace_grants_nothing(shared):
    shared.root("chmod 600 tree/a/b/file")
    for words in (["clone", "tree", "home/clone"], ["snapshot", "tree", "s"], ["remove", "tree"],
                  ["resize", shared.path, "1m"]):
        with unchanged(shared.path):
            assert_refused(GUEST.run("unshare", "--map-root-user", "--mount", shared.fs.binary,
                                     *words, cwd=shared.path, check=False))
