"""The volume driver: Docker's plugin protocol, and what becomes of the volumes."""

import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

import harness
import manual
from harness import ME, MIB, library_directories, mounts_under, need_programs, need_root
from volumes import Driver, make_archive

# Without mount options a volume is a directory of the shared mount.
both_kinds = pytest.mark.parametrize("kind", [{}, {"size": "4m"}], ids=["shared", "own"])


@pytest.fixture
def driver(namespace, scratch, path):
    need_root("to give volumes to other users")
    driver = Driver(scratch, path)
    driver.start("-o", "size=16m")
    yield driver
    driver.stop()


@pytest.fixture
def archive(scratch):
    return make_archive(scratch)


def top_of(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


@both_kinds
def test_a_volume_lives_through_the_calls_that_docker_makes(driver, kind):
    assert driver.exchange("Plugin.Activate", b"") == (
        200, {"Implements": ["VolumeDriver"], "Err": ""})
    assert driver.call("Capabilities") == {"Capabilities": {"Scope": "local"}}
    assert "no such volume" in driver.refusal("Get", Name="v")
    path = driver.create("v", kind or None)
    assert (top_of(path), os.listdir(path), driver.names()) == ((0, 0, 0o755), [], ["v"])
    assert os.statvfs(path).f_blocks * 4096 == (4 if kind else 16) * MIB
    volume = driver.call("Get", Name="v")["Volume"]
    assert datetime.fromisoformat(volume.pop("CreatedAt")).tzinfo
    assert volume == {"Name": "v", "Mountpoint": str(path), "Status": {"state": "ready"}}

    (path / "file").write_text("kept")
    for user in ("first", "second"):
        assert driver.call("Mount", Name="v", ID=user) == {"Mountpoint": str(path)}
    for user in ("first", "second"):
        assert f"still mounted, by ID {user}" in driver.refusal("Remove", Name="v")
        driver.call("Unmount", Name="v", ID=user)
    assert "already exists" in driver.refusal("Create", Name="v", Opts={})
    assert (path / "file").read_text() == "kept"
    driver.call("Remove", Name="v")
    assert not path.exists() and driver.names() == [] and len(mounts_under(driver.root)) == 1


@both_kinds
@pytest.mark.parametrize("seed_kind", [{}, {"noxattr": ""}], ids=["shared", "own"])
def test_a_volume_starts_from_an_archive_or_from_another(driver, archive, kind, seed_kind):
    seed = driver.create("seed", {"load": archive, **seed_kind})
    copy = driver.create("copy", {"from": "seed", **kind})
    given = driver.create("given", {"from": "seed", "uid": "999", "mode": " 0700", **kind})
    assert [top_of(each) for each in (seed, copy, given)] == [
        (7, 8, 0o750), (7, 8, 0o750), (999, 8, 0o700)]
    ME.run("diff", "-r", seed, copy)
    (copy / "data").write_text("dirty\n")
    assert (seed / "data").read_text() == "clean\n"
    driver.call("Remove", Name="seed")
    assert (given / "data").read_text() == "clean\n"


def test_clones_made_at_once_share_their_data(driver, archive):
    seed = driver.create("seed", {"load": archive})
    with ThreadPoolExecutor(20) as pool:
        clones = list(pool.map(lambda n: driver.create(f"c{n}", {"from": "seed"}), range(20)))
    assert {(each / "large").read_bytes() for each in clones} == {(seed / "large").read_bytes()}
    space = os.statvfs(seed)
    assert (space.f_blocks - space.f_bfree) * 4096 < 2 * MIB


def test_a_bad_request_names_its_cause_and_changes_nothing(driver, archive, scratch):
    driver.create("seed", {"load": archive})
    (scratch / "torn.tar").write_bytes(open(archive, "rb").read(5000))
    os.mkfifo(scratch / "fifo")

    def state():
        return sorted(driver.root.rglob("*")), mounts_under(scratch)
    before = state()
    for name in ("", ".", "..", "../x", "a/b", "/x", "-o", "a,b", "a\n", "a\0", "é", "x" * 256, 7):
        for verb in ("Create", "Remove", "Mount", "Get"):
            assert "bad volume name" in driver.refusal(verb, Name=name)
    for options, cause in [
            ({"sise": "1m"}, "unknown option 'sise'"), ({"suid": ""}, "unknown option"),
            ({"size": "1m,suid"}, "bad size"), ({"crash": "soft"}, "strict or journal"),
            ({"uid": "postgres"}, "a number"), ({"gid": "4294967295"}, "a number"),
            ({"mode": "789"}, "octal"), ({"noxattr": "false"}, "no value"),
            ({"size": ""}, "a value"), ({"size": 1}, "strings"), (["size"], "strings"),
            ({"load": "a.tar"}, "absolute"), ({"load": f"{scratch}/none"}, "no such archive"),
            ({"load": f"{scratch}/fifo"}, "no such archive"),
            ({"load": f"{scratch}/torn.tar"}, "torn.tar"),
            ({"load": f"{scratch}/torn.tar", "size": "4m"}, "torn.tar"),
            ({"from": "seed", "size": "64k"}, "size"), ({"from": "none"}, "no such volume: none"),
            ({"from": "v"}, "no such volume: v"), ({"from": "../own"}, "bad volume name"),
            ({"from": "seed", "load": archive}, "not both")]:
        assert cause in driver.refusal("Create", Name="v", Opts=options)
    for body, length, cause in [(b"{", None, "bad JSON"), (b"\xff", None, "bad JSON"),
                                (b"[" * 60000, None, "bad JSON"), (b"[]", None, "JSON object"),
                                (b"", 1 << 30, "at most 65536"), (b"", -1, "at most 65536")]:
        status, reply = driver.exchange("VolumeDriver.Create", body, length)
        assert status == 500 and cause in reply["Err"]
    assert driver.exchange("VolumeDriver.Rename", b"{}")[0] == 404
    assert state() == before
    assert driver.create("x" * 255).is_dir()


def test_the_socket_and_the_volumes_are_closed_to_other_users(driver):
    assert top_of(driver.socket) == (0, 0, 0o600)
    path = driver.create("v", {"mode": "777"})
    assert "Permission denied" in harness.OTHER.run("ls", path, check=False).stderr


def test_a_driver_that_cannot_start_says_why_and_leaves_the_first_alone(driver, scratch):
    (scratch / "file").write_text("kept")
    fresh = ["--root", scratch / "root", "--socket"]
    for extra, cause in [(["--socket", scratch / "second"], "another driver"),
                         ([*fresh, driver.socket], "another program is listening"),
                         ([*fresh, scratch / "file"], "cannot listen"),
                         ([*fresh, scratch / "second", "-o", "size=much"], "much"),
                         ([*fresh, scratch / "second", "-o", "size=1m,save=a"], "option save")]:
        result = ME.run(*driver.command(*extra), env=driver.env, check=False)
        assert result.returncode and cause in result.stderr and "Traceback" not in result.stderr
    assert driver.names() == [] and (scratch / "file").read_text() == "kept"
    assert not (scratch / "second").exists() and mounts_under(scratch / "root") == []


@both_kinds
def test_a_restart_of_the_driver_loses_no_volume(driver, kind):
    path = driver.create("v", kind)
    (path / "file").write_text("kept")
    driver.call("Mount", Name="v", ID="container")
    driver.stop()
    driver.start()
    driver.process.kill()
    driver.process.communicate()
    driver.start()
    assert "still mounted" in driver.refusal("Remove", Name="v")
    assert driver.call("Mount", Name="v", ID="next") == {"Mountpoint": str(path)}
    assert (path / "file").read_text() == "kept"


@both_kinds
@pytest.mark.parametrize("event", ["dead daemon", "reboot", "power cut"])
def test_a_volume_that_lost_its_files_is_gone_and_not_empty(driver, kind, event):
    path = driver.create("v", kind)
    driver.call("Mount", Name="v", ID="container")
    driver.kill_daemon_of(path)
    if event != "dead daemon":
        driver.stop()
        harness.detach_under(driver.root)
        if event == "power cut":
            (driver.root / "records/v").write_text("")
        driver.start()

    for _ in ("before", "after a new shared mount"):
        # Docker takes any error from Get for a missing volume, and creates an empty one.
        assert driver.call("Get", Name="v")["Volume"]["Status"] == {"state": "gone"}
        assert "is gone" in driver.refusal("Mount", Name="v", ID="next")
        assert "is gone" in driver.refusal("Create", Name="w", Opts={"from": "v"})
        assert "already exists" in driver.refusal("Create", Name="v", Opts=kind)
        driver.create("other")
        driver.call("Remove", Name="other")
    driver.call("Remove", Name="v")
    (driver.create("v", kind) / "file").write_text("works")


def test_a_containers_own_user_crashes_its_volume_and_no_shared_one(driver, rcufs):
    need_programs("bwrap", "setpriv")
    create, script = manual.blocks("volumes.md", "Crash testing", "sh")
    options = dict(re.findall(r"-o (\w+)=(\w+)", create))

    def contained(volume):
        # Like Docker's engine, bubblewrap runs as root here, and makes no user namespace.
        libraries = [word for path in ("/usr", "/lib", "/lib64", *library_directories(rcufs))
                     for word in ("--ro-bind-try", path, path)]
        return ME.run("bwrap", "--unshare-pid", "--unshare-net", "--dev", "/dev", "--proc", "/proc",
                      "--bind", volume, "/data", *libraries, "--ro-bind", rcufs, "/rcufs",
                      "--cap-add", "ALL", "setpriv", "--reuid=1000", "--regid=1000",
                      "--clear-groups", "--bounding-set=-all", "sh", "-ec", script, check=False,
                      env={"PATH": "/:/usr/bin"})
    result = contained(driver.create("own", options))
    assert (result.stdout, result.returncode) == ("kept\n", 0), result.stderr
    assert "permission denied" in contained(driver.create("shared", {"uid": "1000"})).stderr
