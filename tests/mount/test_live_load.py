"""rcufs load: an archive into a mount that is serving."""

import os
import random
import subprocess
import tarfile
import zipfile

import pytest

from archives import hard_link, member, tar_bytes
from files import noise, read, write
from harness import MIB, wait_until
from trees import contents, describe, make_assorted, make_random


def load(fs, source, destination="new", **options):
    return fs.run(fs.binary, "load", source, destination, **options)


def is_empty(fs):
    stats = fs.stats()
    return (stats["inodes"], stats["used"]) == (1, 0)


@pytest.mark.parametrize("make", [make_assorted, lambda: make_random(random.Random(1), 60)],
                         ids=["assorted", "random"])
def test_it_gives_the_tree_that_the_option_gives(mount, user, scratch, make):
    source = mount(user=user)
    source.call(make)
    source.rcufs("save", source.path, scratch / "a.tar.zst")
    fs = mount(user=user)
    load(fs, scratch / "a.tar.zst")
    assert fs.call(describe, "new") == mount(f"load={scratch}/a.tar.zst", user).call(describe)


def test_a_zip_a_pipe_and_a_directory_of_the_same_mount_load(fs, scratch):
    with zipfile.ZipFile(scratch / "a.zip", "w") as archive:
        archive.writestr("dir/file", noise(MIB))
    load(fs, scratch / "a.zip", "zip/")
    load(fs, "zip", "directory")
    fs.sh(f"tar -C zip -c . | {fs.binary} load /dev/stdin piped")
    for top in ("zip", "directory", "piped"):
        assert fs.call(contents, top) == {"dir": None, "dir/file": noise(MIB)}


def make_tar(scratch, size):
    with tarfile.open(scratch / "a.tar", "w") as archive:
        for seed, name in enumerate(("first", "second")):
            write(scratch / "file", noise(size, seed))
            archive.add(scratch / "file", name)
    return scratch / "a.tar"


def test_more_than_the_memory_budget_loads(mount, scratch):
    fs = mount(f"mem=1m,spill={scratch}")
    load(fs, make_tar(scratch, 6 * MIB))
    assert fs.call(read, "new/first") == noise(6 * MIB) and fs.stats()["spilled"] > 0


@pytest.mark.parametrize("options, keep, cause", [
    ("size=5m", None, "does not fit in size="), ("nr_inodes=3", None, "nr_inodes="),
    ("", 6 * MIB, "truncated")])
def test_a_load_that_fails_leaves_nothing(mount, scratch, options, keep, cause):
    fs, archive = mount(options), make_tar(scratch, 4 * MIB)
    if keep:
        os.truncate(archive, keep)
    done = load(fs, archive, check=False)
    assert done.returncode == 1 and cause in done.stderr.lower()
    assert fs.call(os.listdir) == []
    wait_until(lambda: is_empty(fs), "the space to be freed")


def test_a_replaced_member_gives_its_space_back(mount, scratch):
    write(scratch / "a.tar", tar_bytes(member("file", noise(MIB, 1)), member("file", noise(MIB))))
    fs = mount("size=1m")
    load(fs, scratch / "a.tar")
    assert fs.call(contents, "new") == {"file": noise(MIB)}


def test_a_path_longer_than_the_mount_is_large_loads(mount, scratch):
    path = ("d" * 255 + "/") * (2 * MIB // 256) + "file"
    write(scratch / "a.tar", tar_bytes(member(path, b"data"), hard_link("link", path)))
    fs = mount("size=1m")
    load(fs, scratch / "a.tar")
    assert fs.call(read, "new/link") == b"data"


def test_the_destination_must_be_a_new_name(fs, scratch):
    archive = make_tar(scratch, 1)
    fs.sh("mkdir taken")
    for source, destination, cause in [(archive, "taken", "exists already"),
                                       (archive, ".", "exists already"),
                                       (archive, "absent/new", "No such file"),
                                       ("absent.tar", "new", "No such file")]:
        done = load(fs, source, destination, check=False)
        assert done.returncode == 1 and cause in done.stderr
    assert fs.call(contents) == {"taken": None}


@pytest.mark.parametrize("ending", ["finished", "killed", "overtaken"])
def test_nothing_shows_until_the_end(mount, scratch, ending):
    fs, archive = mount(), read(make_tar(scratch, 2 * MIB))
    with fs.user.popen(fs.binary, "load", "/dev/stdin", fs.path / "new", stdin=subprocess.PIPE,
                       stderr=subprocess.DEVNULL) as command:
        command.stdin.write(archive[:3 * MIB])
        command.stdin.flush()
        wait_until(lambda: fs.stats()["used"] >= 2 * MIB, "the first file")
        assert fs.call(os.listdir) == []
        if ending == "killed":
            command.kill()
        else:
            fs.sh("mkdir new" if ending == "overtaken" else ":")
            command.stdin.write(archive[3 * MIB:])
    assert (command.returncode == 0) == (ending == "finished")
    if ending == "finished":
        assert sorted(fs.call(os.listdir, "new")) == ["first", "second"]
    else:
        fs.sh("rmdir new" if ending == "overtaken" else ":")
        wait_until(lambda: is_empty(fs), "the space to be freed")
