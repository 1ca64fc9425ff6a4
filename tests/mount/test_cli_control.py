"""The commands that talk to a live mount, and who may use them."""

import contextlib
import json
import os
import re
import subprocess

import pytest

import harness
from archives import saved_text
from harness import ME, MIB, OTHER, ROOT, USER


def test_stats_count_space_inodes_and_requests(mount, user):
    fs = mount("size=64m,nr_inodes=100,threads=2", user)
    fs.sh("mkdir a b c; head -c 3M /dev/zero > big; head -c 1M /dev/zero > kept; : > big")
    stats = fs.stats()
    expected = {"size": 64 * MIB, "used": MIB, "peak": 4 * MIB, "nr_inodes": 100, "inodes": 6,
                "peak_inodes": 6, "pid": fs.pid, "threads": 2, "refusals": 0, "lost": 0, "mem": 0,
                "spill_error": None}
    assert {key: stats[key] for key in expected} == expected
    assert MIB < stats["memory"] and stats["memory"] <= stats["peak_memory"]
    assert stats["requests"]["mkdir"]["count"] == 3
    assert stats["requests"]["mkdir"]["mean_ns"] > 0
    assert stats["requests"]["rmdir"] == {"count": 0, "mean_ns": 0}

    text = fs.rcufs("stats", fs.path / "a").stdout
    assert "1 MiB of 64 MiB (2%), peak 4 MiB" in text and "6 of 100, peak 6" in text
    assert re.search(r"^mkdir +3 +\d+\.\d$", text, re.M) and "rmdir" not in text


def test_stats_show_where_the_data_is(mount, scratch):
    fs = mount(f"mem=4m,spill={scratch}")
    fs.sh("head -c 16M /dev/urandom > noise; seq 1000000 > text; dd if=noise iflag=direct bs=1M "
          "status=none | cksum")
    stats = fs.stats()
    assert 0 < stats["hot"] + stats["compressed"] <= 4 * MIB and stats["spilled"] >= 12 * MIB
    assert stats["misses"] > 0
    assert stats["hit_rate"] == pytest.approx(stats["hits"] / (stats["hits"] + stats["misses"]),
                                              abs=1e-6)
    text = fs.rcufs("stats", fs.path).stdout
    assert re.search(r"B hot, .*B compressed, .* MiB spilled \(mem is 4 MiB\)", text)
    assert f"hit rate  {100 * stats['hit_rate']:.1f}%" in text


def test_the_reference_lists_exactly_the_json_keys(mount):
    section = (harness.SOURCE / "docs/commands.md").read_text().partition("## `stats --json`")[2]
    cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == set(mount().stats())


def test_watch_follows_the_mount_to_its_end(rcufs, mount):
    fs = mount()
    with ME.popen(rcufs, "stats", "--watch", "--json", fs.path, stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["inodes"] == 1
        (fs.path / "new").touch()
        while json.loads(watch.stdout.readline())["inodes"] != 2:
            pass
        fs.unmount()
        assert watch.wait() == 0


def test_watchers_do_not_keep_other_commands_out(rcufs, mount):
    fs = mount()
    watches = []
    with contextlib.ExitStack() as watching:
        for _ in range(70):
            watch = watching.enter_context(
                ME.popen(rcufs, "stats", "--watch", "--json", fs.path, stdout=subprocess.PIPE))
            watching.callback(watch.kill)
            watches.append(watch)
            assert json.loads(watch.stdout.readline())["inodes"] == 1
        fs.unmount()
        assert {watch.wait() for watch in watches} == {0}


def test_allow_root_keeps_others_from_what_the_kernel_has_cached(mount):
    harness.need_root("to act as another user")
    fs = mount("allow_root,mode=701", ROOT)
    fs.sh("echo secret > f; chmod 666 f; cat f; chmod 701 .")
    assert "denied" in OTHER.run("cat", fs.path / "f", check=False).stderr
    assert fs.sh("stat -c %a .") == "700\n"


@pytest.mark.parametrize("guess, meant", [("stop", "unmount"), ("delete", "snapshot --delete")])
def test_a_guessed_command_mounts_nothing(rcufs, mountpoint, guess, meant):
    path = mountpoint(ME)
    done = ME.run(rcufs, guess, path, check=False)
    assert done.returncode == 2 and f"did you mean '{meant}'" in done.stderr
    assert not harness.is_mounted(path)


def test_resize_moves_the_limit_but_not_below_what_is_used(mount, user):
    fs = mount("size=1m", user)
    fs.rcufs("resize", fs.path, "4MiB")
    assert fs.sh("head -c 3M /dev/zero > f; stat -fc %b .") == "1024\n"
    done = fs.rcufs("resize", fs.path, "2m", check=False)
    assert done.returncode == 1 and "3 MiB is in use" in done.stderr
    assert fs.stats()["size"] == 4 * MIB
    fs.rcufs("resize", fs.path, "3m")
    assert "No space left" in fs.run("cp", "/etc/passwd", ".", check=False).stderr
    assert "above the memory limit" in fs.rcufs("resize", fs.path, "200%").stderr


def test_the_commands_work_from_inside_with_relative_paths(fs, scratch):
    listing = fs.sh(f"""rcufs={fs.binary}
        mkdir a; echo one > a/f; $rcufs clone a b; $rcufs snapshot . 'first one'
        echo two > b/f; $rcufs snapshot . second; $rcufs snapshot --list .
        $rcufs rollback . 'first one'; $rcufs snapshot --delete . second; $rcufs snapshot . --list
        $rcufs save . ../out.tgz""")
    assert listing == "first one\nsecond\nfirst one\n"
    assert saved_text(scratch / "out.tgz", "b/f") == "one\n"


def uses(path, scratch):
    return [["stats", path], ["resize", path, "1m"], ["snapshot", path, "new"],
            ["snapshot", "--list", path], ["snapshot", "--delete", path, "old"],
            ["rollback", path, "old"], ["save", path, scratch / "out.tar"],
            ["clone", path / "f", path / "copy"], ["diff", path, "old"], ["remove", path / "f"],
            ["load", path, path / "copy"], ["unmount", path]]


def test_a_directory_inside_does_not_stand_for_the_mount(mount):
    fs = mount()
    fs.sh(f"mkdir inner; {fs.binary} snapshot . old; touch later")
    done = fs.rcufs("rollback", fs.path / "inner", "old", check=False)
    assert done.returncode == 1 and "no such snapshot" in done.stderr
    for words in (["resize", fs.path / "inner", "1m"], ["unmount", fs.path / "inner"]):
        done = fs.rcufs(*words, check=False)
        assert done.returncode == 1 and "name its mount point" in done.stderr
    assert (fs.path / "later").exists()


def test_another_filesystem_is_refused(rcufs, scratch):
    (scratch / "f").touch()
    for words in uses(scratch, scratch):
        done = ME.run(rcufs, *words, check=False)
        assert done.returncode == 1 and "rcufs" in done.stderr.removeprefix("rcufs: "), words
    assert os.listdir(scratch) == ["f"]


def test_another_user_is_refused_what_acts_on_the_whole_mount(rcufs, mount, scratch):
    fs = mount("size=8m", ROOT)
    fs.rcufs("snapshot", fs.path, "old")
    OTHER.run("touch", fs.path / "f")
    for words in (["resize", fs.path, "1m"], ["save", fs.path, scratch / "out.tar"],
                  ["unmount", fs.path], ["unmount", "--no-save", fs.path]):
        done = OTHER.run(rcufs, *words, check=False)
        assert (done.returncode, done.stdout) == (1, ""), words
        assert "owner" in done.stderr, words
    assert os.listdir(fs.path) == ["f"] and not (scratch / "out.tar").exists()
    assert fs.stats()["size"] == 8 * MIB
    assert fs.rcufs("snapshot", "--list", fs.path).stdout == "old\n"


@pytest.mark.parametrize("option", ["allow_other", "allow_root"])
def test_a_users_shared_mount_is_controlled_by_that_user_and_root(rcufs, mount, scratch, option):
    harness.need_root("to permit allow_other")
    (scratch / "fuse.conf").write_text("user_allow_other\n")
    harness.sys_mount(scratch / "fuse.conf", "/etc/fuse.conf", flags=harness.MS_BIND)
    try:
        fs = mount(f"{option},mode=777", USER)
    finally:
        harness.checked(harness.libc.umount2(b"/etc/fuse.conf", 0))
    ROOT.run(rcufs, "resize", fs.path, "2m")
    assert OTHER.run(rcufs, "resize", fs.path, "1m", check=False).returncode == 1
    assert fs.stats()["size"] == 2 * MIB
    admitted = OTHER.run("touch", fs.path / "f", check=False).returncode == 0
    assert admitted == (option == "allow_other")


def test_no_save_leaves_the_file_unless_the_unmount_fails(mount, user, scratch):
    for busy, text in ((True, "kept\n"), (False, "dropped\n")):
        fs = mount(f"save={scratch}/a.tar", user)
        fs.sh(f"printf '{text}' > f")
        if busy:
            with user.popen("sleep", "60", cwd=fs.path) as holder:
                harness.wait_until(lambda: os.readlink(f"/proc/{holder.pid}/cwd") != "/", "sleep")
                assert "busy" in fs.rcufs("unmount", "--no-save", fs.path, check=False).stderr
                holder.kill()
            fs.daemon.terminate()
        else:
            fs.rcufs("unmount", "--no-save", fs.path)
            assert fs.daemon.poll() == 0
        assert fs.wait() == 0 and saved_text(scratch / "a.tar", "f") == "kept\n"


@pytest.mark.parametrize("flag, ends", [("-l", False), ("-f", True)])
def test_only_a_forced_unmount_ends_a_busy_daemon_and_it_saves(mount, user, scratch, flag, ends):
    fs = mount(f"save={scratch}/a.tar", user)
    with user.popen("sh", "-c", "echo early > f; echo; read text; echo late > f", cwd=fs.path,
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL) as holder:
        holder.stdout.readline()
        assert fs.rcufs("unmount", flag, fs.path).stderr == ""
        assert not harness.is_mounted(fs.path)
        holder.communicate(b"\n")
    assert (holder.returncode != 0) == ends
    assert fs.wait() == 0
    assert saved_text(scratch / "a.tar", "f") == ("early\n" if ends else "late\n")


@pytest.mark.parametrize("words, cause, made", [
    (["load", "disk dir", "{}"], "exists already", "new/f"),
    (["clone", "disk dir", "{}/copy"], "source is not on an rcufs mount", "copy/f"),
    (["clone", "disk dir/f", "{}/copy"], "source is not on an rcufs mount", "copy"),
    (["clone", "--into", "disk dir", "{}"], "source is not on an rcufs mount", "f"),
])
def test_a_refused_copy_names_a_command_that_works(rcufs, mount, scratch, words, cause, made):
    fs = mount()
    (scratch / "disk dir").mkdir()
    (scratch / "disk dir/f").write_text("data")
    done = ME.run(rcufs, *[word.format(fs.path) for word in words], cwd=scratch, check=False)
    assert done.returncode == 1 and cause in done.stderr
    advice = re.search("`(.*?)`", done.stderr)[1]
    ME.run("sh", "-c", re.sub("^rcufs", '"$0"', advice), rcufs, cwd=scratch)
    assert (fs.path / made).read_text() == "data"


@pytest.mark.parametrize("save", ["./x.tar", "{}/x.tar", "link.tar"])
def test_load_and_save_may_spell_one_new_file_differently(rcufs, scratch, save):
    (scratch / "link.tar").symlink_to("x.tar")
    for _ in range(2):
        ME.run(rcufs, "run", "-o", f"load=x.tar,save={save.format(scratch)}", "sh", "-c",
               "echo run >> $RCUFS_DIR/f", cwd=scratch)
    assert saved_text(scratch / "x.tar", "f") == "run\nrun\n"


def test_a_lazy_unmount_serves_its_last_user_and_saves_what_that_wrote(mount, user, scratch):
    fs = mount(f"save={scratch}/a.tar", user)
    with user.popen("sh", "-c", "echo; read text; echo $text > f", cwd=fs.path,
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert fs.rcufs("unmount", "--lazy", fs.path).stderr == ""
        assert not harness.is_mounted(fs.path)
        holder.communicate(b"late\n")
    assert fs.wait() == 0 and saved_text(scratch / "a.tar", "f") == "late\n"
