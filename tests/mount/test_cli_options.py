"""The command line, and mount options as people type them."""

import json
import os
import re
import stat
import subprocess

import pytest

import confine
import harness
from harness import GIB, KIB, ME, MIB, ROOT, USER

pytestmark = pytest.mark.usefixtures("namespace")

COMMANDS = "mount unmount run doctor stats resize clone snapshot rollback save".split()


def stats_with(rcufs, options, **how):
    done = ME.run(rcufs, "run", "-o", options, "sh", "-c", '"$0" stats --json "$RCUFS_DIR"', rcufs,
                  **how)
    return json.loads(done.stdout) | {"stderr": done.stderr}


def test_version_is_the_projects(rcufs):
    version = re.search(r"version: '(.*?)'", (harness.SOURCE / "meson.build").read_text())[1]
    assert ME.run(rcufs, "--version").stdout == f"rcufs {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(rcufs, command):
    synopsis = ME.run(rcufs, command, "--help").stdout.splitlines()[0].removeprefix("Usage: ")
    assert command in synopsis
    assert synopsis in ME.run(rcufs, "--help").stdout


@pytest.mark.parametrize("words, complaint", [
    ([], "missing"),
    (["mount"], "missing"),
    (["mount", "-o"], "'-o' needs a value"),
    (["mount", "a", "b", "c"], "unexpected argument 'c'"),
    (["stats", "--jsno", "a"], "unknown flag '--jsno'"),
    (["unmount", "-zq", "a"], "unknown flag '-z'"),
    (["stat", "a"], "did you mean 'stats'"),
    (["docter"], "did you mean 'doctor'"),
    (["snapshot", "a"], "name is missing"),
    (["snapshot", "--list", "a", "b"], "the directory alone"),
    (["resize", "a", "big"], "'big'"),
    (["resize", "a", "0"], "'0'"),
    (["save", "a", "-"], "standard output"),
])
def test_bad_usage_exits_2_and_says_what_is_wrong(rcufs, scratch, words, complaint):
    done = ME.run(rcufs, *words, check=False, cwd=scratch)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_output_that_cannot_be_written_is_a_failure(rcufs):
    with open("/dev/full", "w") as full:
        done = ME.run(rcufs, "--help", stdout=full, check=False)
    assert done.returncode == 1 and "No space left" in done.stderr


@pytest.mark.parametrize("text, size", [
    *((text, 512 * MIB) for text in ["512m", "512M", "512Mi", "512MiB", "512mb", "512MB", "0.5G",
                                     ".5g", "512 MiB", " 512m ", "524288k", "536870912", "0512m",
                                     "536870912B", '"512m"']),
    ("1.25t", 1280 * GIB), ("1", 4 * KIB), ("0.0001k", 4 * KIB), ("1E", 1 << 60), ("0", 1 << 60),
])
def test_sizes_as_people_type_them(rcufs, text, size):
    assert stats_with(rcufs, f"size={text}")["size"] == size


@pytest.mark.parametrize("name, value", [
    *(("size", value) for value in ["", "big", "-1", "1.5", "1.g", "12x", "1mm", "1e9", "0x10",
                                    "1 2", "%", "5%m", "2E", "16E", "1.5E", "18446744073709551616",
                                    "99999999999999999999999k", "99999999999999%"]),
    ("nr_inodes", "10%"), ("nr_inodes", "1kb"), ("nr_inodes", "-5"), ("mem", "4k"), ("mem", "0"),
    ("mode", "888"), ("mode", "17777"), ("mode", "rwx"), ("uid", "-1"), ("uid", "4294967295"),
    ("gid", "no-such-group"), ("threads", "0"), ("threads", "257"), ("threads", "4294967297"),
    ("spin", "1ms"), ("load", ""), ("ro", "1"), ("subtype", "tmpfs"), ("max_read", "1"),
    ("nr_blocks", "10%"), ("nr_blocks", "1E"),
])
def test_a_bad_value_is_refused_and_quoted(rcufs, mountpoint, name, value):
    path = mountpoint()
    done = ME.run(rcufs, path, "-o", f"{name}={value}", check=False)
    assert done.returncode == 2
    assert f"bad {name} '{value}'" in done.stderr
    assert not harness.is_mounted(path)


@pytest.mark.parametrize("options, advice", [
    ("szie=1g", "unknown option 'szie'; did you mean 'size'?"),
    ("SIZE=1g", "did you mean 'size'?"),
    ("inodes=5", "did you mean 'nr_inodes'?"),
    ("memory=1g", "did you mean 'mem'?"),
    ("allow-other", "did you mean 'allow_other'?"),
    ("size", "needs a value"),
    ("size=1,5G", "size=1.5G"),
    ("remount,size=1g", "rcufs resize"),
    ("mpol=bind:0,size=1,5G", "size=1.5G"),
    *((name, "has no quotas") for name in ["quota", "usrquota", "grpquota_block_hardlimit=1g"]),
    *((name, "byte by byte") for name in ["casefold", "casefold=utf8-12.1.0", "strict_encoding"]),
    ('load="a,b', "no closing quote"),
    ("load=" + "x" * 5000, "too long"),
    ("\x1b[2J", r"'\x1b[2J'"),
], ids=lambda text: ascii(text[:16]))
def test_a_bad_option_gets_advice(rcufs, mountpoint, options, advice):
    done = ME.run(rcufs, mountpoint(), "-o", options, check=False)
    assert done.returncode == 2 and advice in done.stderr


@pytest.mark.parametrize("options, ignored", [
    ("rw,seclabel,relatime,inode64", []),
    ("noswap,inode32,strictatime", ["inode32", "noswap", "strictatime"]),
    ("huge=within_size,mpol=bind:0,2-3,5", ["huge=", "mpol="]),
])
def test_the_options_of_tmpfs_are_honoured_or_ignored_aloud(rcufs, options, ignored):
    stats = stats_with(rcufs, options + ",nr_blocks=2k")
    assert stats["size"] == 2 * KIB * os.sysconf("SC_PAGESIZE")
    assert [line.split()[2] for line in stats["stderr"].splitlines()] == ignored


def test_options_add_up_and_the_last_wins(rcufs):
    stats = stats_with(rcufs, "size=1m,,nr_inodes=2k, threads=3,defaults,x-any=1,size=2m,")
    assert (stats["size"], stats["nr_inodes"], stats["threads"]) == (2 * MIB, 2048, 3)


@pytest.mark.parametrize("form", [r"load={}/a\,b", 'load="{}/a,b"', r"load=~/a\,b"])
def test_a_path_may_hold_a_comma_or_start_at_home(rcufs, scratch, form):
    (scratch / "a,b").mkdir()
    (scratch / "a,b/file").write_text("loaded")
    done = ME.run(rcufs, "run", "-o", form.format(scratch), "sh", "-c", "cat $RCUFS_DIR/file",
                  env={"HOME": scratch})
    assert done.stdout == "loaded"


def test_defaults_depend_on_who_mounts(fs):
    root = fs.call(os.stat, ".")
    [entry] = harness.mounts_under(fs.path)
    assert entry.kind == "fuse.rcufs"
    assert {"rw", "nosuid", "nodev", "default_permissions"} <= set(entry.options)
    assert (root.st_uid, root.st_gid) == (fs.user.uid, fs.user.gid)
    assert stat.S_IMODE(root.st_mode) == (0o1777 if fs.user == ROOT else 0o755)
    assert ("allow_other" in entry.options) == (fs.user == ROOT)


def test_generic_options_reach_the_kernel(mount, user):
    fs = mount("ro,noexec,sync,dirsync,noatime,max_read=64k", user)
    [entry] = harness.mounts_under(fs.path)
    assert {"ro", "noexec", "sync", "dirsync", "noatime", "max_read=65536"} <= set(entry.options)
    assert "Read-only" in fs.run("touch", "file", check=False).stderr


def test_mode_and_owner_win_over_what_is_loaded(mount, scratch):
    harness.need_root("to give the root away")
    (scratch / "tree").mkdir(0o700)
    root = mount(f"mode=2750,uid=nobody,gid=77,load={scratch}/tree").path.stat()
    assert (stat.S_IMODE(root.st_mode), root.st_uid, root.st_gid) == (0o2750, USER.uid, 77)


@pytest.fixture
def limited(rcufs, mountpoint, scratch):
    """limited(version, files) gives the stats of a mount in cgroup /a/b of a made-up hierarchy."""
    def measure(version, files, options="", root="/", prefix=()):
        hierarchy = scratch / "c group"
        for name, content in files.items():
            (hierarchy / name).parent.mkdir(parents=True, exist_ok=True)
            (hierarchy / name).write_text(f"{content}\n")
        kind = "cgroup2 none rw" if version == 2 else "cgroup none rw,cpu,memory"
        table = f"1 1 0:1 {root} {scratch}/c\\040group rw shared:1 - {kind}\n"
        groups = "0::/a/b\n" if version == 2 else "5:pids:/\n4:cpu,memory:/a/b\n0::/\n"
        path = mountpoint()
        daemon = ROOT.popen(*prefix, rcufs, "-f", path, "-o", options, stderr=subprocess.PIPE,
                            **confine.confined(
                                ROOT, confine.replaced("/proc/self/cgroup", groups, scratch),
                                confine.replaced("/proc/self/mountinfo", table, scratch)))
        try:
            inside = f"/proc/{daemon.pid}/root{path}"
            harness.wait_until(lambda: os.stat(inside).st_dev != path.stat().st_dev, "the mount")
            stats = json.loads(ROOT.run(rcufs, "stats", "--json", inside).stdout)
        finally:
            daemon.terminate()
        return stats | {"stderr": daemon.communicate()[1].decode()}
    return measure


@pytest.mark.parametrize("version, files, root", [
    (2, {"a/b/memory.max": 256 * MIB, "a/memory.max": GIB}, "/"),
    (2, {"a/b/memory.max": "max", "a/memory.max": 256 * MIB, "x/memory.max": MIB}, "/"),
    (2, {"memory.max": 256 * MIB}, "/a/b"),
    (1, {"a/b/memory.limit_in_bytes": (1 << 63) - 4096, "memory.limit_in_bytes": 256 * MIB}, "/"),
    (1, {"b/memory.stat": f"cache 0\nhierarchical_memory_limit {256 * MIB}"}, "/a"),
], ids=["v2", "v2 ancestor", "v2 subtree", "v1 ancestor", "v1 hidden ancestor"])
def test_defaults_follow_the_tightest_cgroup_limit(limited, version, files, root):
    stats = limited(version, files, root=root)
    assert (stats["size"], stats["nr_inodes"], stats["stderr"]) == (128 * MIB, 32768, "")


@pytest.mark.parametrize("version, files", [
    (2, {"a/b/cpu.max": "max 100000", "a/cpu.max": "210000 50000", "cpu.max": "900000 100000"}),
    (1, {"a/b/cpu.cfs_quota_us": -1, "a/b/cpu.cfs_period_us": 100000,
         "a/cpu.cfs_quota_us": 500000, "a/cpu.cfs_period_us": 100000}),
], ids=["v2", "v1"])
def test_threads_follow_the_tightest_cpu_quota_rounded_up(limited, version, files):
    harness.need_programs("strace")
    # Affinity would be the tighter limit on a small machine.
    unbound = ["strace", "-D", "-o/dev/null", "-e", "inject=sched_getaffinity:error=EINVAL"]
    assert limited(version, files, prefix=unbound)["threads"] == 5


def test_without_a_cgroup_limit_size_is_half_of_ram(limited):
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert limited(2, {"a/b/memory.max": "max"})["size"] == ram // 2 // 4096 * 4096


@pytest.mark.parametrize("options, size, warning", [
    ("size=25%", 64 * MIB, ""),
    ("size=12.5%", 32 * MIB, ""),
    ("size=256m", 256 * MIB, ""),
    ("size=1g", GIB, "size (1 GiB) is above the memory limit (256 MiB)"),
    ("size=1g,mem=64m", GIB, ""),
    ("size=64m,mem=1g", 64 * MIB, ""),
    ("size=1g,mem=512m", GIB, "mem (512 MiB) is above the memory limit (256 MiB)"),
    ("size=1g,spill=/var/tmp", GIB, ""),
])
def test_it_warns_if_data_could_outgrow_memory(limited, options, size, warning):
    stats = limited(2, {"a/memory.max": 256 * MIB}, options)
    assert stats["size"] == size
    assert warning in stats["stderr"] if warning else stats["stderr"] == ""


def test_with_spill_size_is_the_disks_free_space(rcufs, scratch):
    stats = stats_with(rcufs, f"mem=8m,spill={scratch}")
    disk = os.statvfs(scratch)
    assert stats["size"] == pytest.approx(disk.f_bavail * disk.f_frsize, rel=0.05)
    assert (stats["mem"], stats["stderr"]) == (8 * MIB, "")


@pytest.mark.parametrize("where, cause", [
    ("mount point", "inside the mount"), ("link", "inside the mount"), ("tmpfs", "tmpfs"),
    ("rcufs", "in memory"), ("closed", "Permission denied"), ("missing", "No such file"),
    ("file", "Not a directory"),
])
def test_an_unfit_spill_directory_is_refused(rcufs, mountpoint, mount, tmpfs, scratch, where,
                                             cause):
    path = mountpoint(USER)
    (path / "below").mkdir()
    (scratch / "link").symlink_to(path / "below")
    (scratch / "closed").mkdir(0o555)
    (scratch / "file").touch()
    makers = {"mount point": lambda: path, "tmpfs": lambda: tmpfs(user=USER).path,
              "rcufs": lambda: mount(user=USER).path}
    spill = makers[where]() if where in makers else scratch / where
    done = USER.run(rcufs, path, "-o", f"mem=8m,spill={spill}", check=False)
    assert done.returncode == 1
    assert f"'{spill}'" in done.stderr and cause in done.stderr
    assert not harness.is_mounted(path)


@pytest.mark.parametrize("code, cause", [
    ("EINVAL", "(Invalid argument), as on an overlayfs over tmpfs"),
    ("EIO", "(Input/output error)"),
])
def test_a_spill_directory_that_takes_no_write_is_refused(rcufs, scratch, code, cause):
    harness.need_programs("strace")
    done = ME.run("strace", "-f", "-o/dev/null", "-e", f"inject=pwrite64:error={code}", rcufs,
                  "run", "-o", f"mem=1m,spill={scratch}", "true", check=False)
    assert done.returncode == 125
    assert f"cannot spill to '{scratch}': a trial write failed {cause}" in done.stderr


@pytest.mark.parametrize("has_tmpfile", [True, False])
def test_the_spill_file_is_unnamed_and_private(mount, scratch, has_tmpfile):
    harness.need_programs("strace")
    spill = scratch / "spill"
    spill.mkdir()
    without = ["strace", "-D", "-o/dev/null", "-P", spill, "-e", "inject=openat:error=EOPNOTSUPP"]
    fs = mount(f"mem=1m,spill={spill}", prefix=[] if has_tmpfile else without)
    link = harness.spill_file(fs, spill)
    assert link.readlink().parent == spill
    assert link.readlink().name.startswith("#" if has_tmpfile else ".rcufs-spill-")
    assert (link.stat().st_nlink, stat.S_IMODE(link.stat().st_mode)) == (0, 0o600)
    assert not os.listdir(spill)


def test_help_and_version_are_commands_too(rcufs):
    for typed, usual in [("version", "--version"), ("help", "--help"), ("help run", "run --help"),
                         ("--help umount", "unmount -h")]:
        assert ME.run(rcufs, *typed.split()).stdout == ME.run(rcufs, *usual.split()).stdout


@pytest.mark.parametrize("words, advice", [
    ("crashtest --seed 3 --check true true", "unknown flag '--seed'; did you mean --seeds?"),
    ("run --summ true", "did you mean --summary?"),
    ("run --size 4g true", "'-o size=4g'"),
    ("run --nr-inodes=9 true", "'-o nr_inodes=9'"),
    ("run --noxattr true", "'-o noxattr'"),
    ("dir --size", "'-o size=SIZE'"),
    ("run --summary=no true", "takes no value"),
])
def test_a_flag_is_never_guessed_but_gets_advice(rcufs, scratch, words, advice):
    done = ME.run(rcufs, *words.split(), check=False, cwd=scratch)
    assert done.returncode in (2, 125) and advice in done.stderr


def test_a_value_may_be_attached_and_flags_end_at_the_wrapped_command(rcufs):
    script = '"$0" stats "$RCUFS_DIR" --json; echo "$@" >&2'
    done = ME.run(rcufs, "run", "-osize=1m", "--options=nr_inodes=9", "sh", "-c", script, rcufs,
                  "--", "-h")
    stats = json.loads(done.stdout)
    assert (stats["size"], stats["nr_inodes"], done.stderr) == (MIB, 9, "-- -h\n")


def test_remove_takes_the_flags_of_rm(mount):
    fs = mount()
    (fs.path / "a/b").mkdir(parents=True)
    fs.rcufs("remove", "-rf", fs.path / "a", fs.path / "missing")
    assert not os.listdir(fs.path)
