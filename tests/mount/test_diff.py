"""rcufs diff."""

import contextlib
import json
import os
import random
import shutil

import pytest

from files import BLOCK, noise, opened, write
from trees import PIB, describe, make_sparse


def diff(fs, *flags, top="dir", **options):
    return fs.run(fs.binary, "diff", *flags, top, "s", **options)


def snapshot(fs, top="dir"):
    fs.run(fs.binary, "snapshot", "--replace", top, "s")


def test_each_kind_of_change_has_its_line_in_order(inside):
    inside.sh("""mkdir -p dir/{gone/deep,mode,busy,to-file}; cd dir; ln -s a symlink
        touch gone/deep/f to-file/f to-dir renamed touched same xattr; echo 1 > written""")
    snapshot(inside)
    assert diff(inside, "--exit-code").stdout == ""
    inside.sh("""touch outside; cd dir; rm -r gone to-file to-dir; mkdir to-dir; chmod 700 mode .
        touch to-file to-dir/f busy/new touched; mv renamed Renamed; ln -sfn b symlink
        echo 2 > written; setfattr -n user.x xattr; ln same ../linked; mv same x; mv x same""")
    assert diff(inside).stdout.splitlines() == [
        "M .", "A Renamed", "A busy/new", "D gone", "D gone/deep", "D gone/deep/f", "M mode",
        "D renamed", "M symlink", "M to-dir", "A to-dir/f", "M to-file", "D to-file/f",
        "M touched", "M written", "M xattr"]
    assert diff(inside, "--exit-code", check=False).returncode == 1
    inside.run(inside.binary, "rollback", "dir", "s")
    assert diff(inside, "--json", "--exit-code").stdout == '{"changes": []}\n'


def test_a_failure_is_not_taken_for_a_difference(inside):
    os.mkdir("dir")
    assert diff(inside, check=False).returncode == 1
    done = diff(inside, "--exit-code", check=False)
    assert (done.returncode, done.stdout) == (2, "") and "no such snapshot" in done.stderr


@pytest.mark.parametrize("options", ["", "mem=1m,spill={}"], ids=["hot", "cold"])
def test_the_bytes_decide_where_size_and_time_are_the_same(mount, scratch, options):
    def rewrite(name, offset, data):
        before = os.stat(name)
        with opened(name) as fd:
            os.pwrite(fd, data, offset)
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))

    def check():
        os.mkdir("dir")
        for name in ("forged", "rewritten"):
            write(f"dir/{name}", noise(40 * BLOCK))
            make_sparse(f"dir/sparse {name}", PIB, 0)
        snapshot(fs)
        rewrite("dir/forged", 40 * BLOCK - 1, bytes([noise(40 * BLOCK)[-1] ^ 1]))
        rewrite("dir/rewritten", 0, noise(40 * BLOCK))
        rewrite("dir/sparse forged", PIB - 1, b"x")
        rewrite("dir/sparse rewritten", PIB // 2, bytes(10))
        assert diff(fs).stdout == "M forged\nM sparse forged\n"
    fs = mount(options.format(scratch))
    fs.call(check)


def test_odd_names_stay_text(inside):
    names = [b'"quoted', b"back\\slash", b"caf\xc3\xa9 au lait", b"esc\x1b[2J", b"latin\xe9",
             b"new\nM line", b"next\xc2\x85"]
    os.mkdir("dir")
    snapshot(inside)
    for name in names:
        write(b"dir/" + name)
    assert diff(inside).stdout.splitlines() == [
        r'A "\"quoted"', r'A "back\\slash"', "A caf\xe9 au lait", r'A "esc\033[2J"',
        r'A "latin\351"', r'A "new\nM line"', r'A "next\302\205"']
    changes = json.loads(diff(inside, "--json", text=False).stdout.decode())["changes"]
    assert [(each["status"], os.fsencode(each["path"])) for each in changes] == [
        ("A", name) for name in names]


def test_a_long_list_arrives_whole(mount):
    fs = mount()
    fs.sh("mkdir dir")
    snapshot(fs)
    names = [f"{number:05}" + "n" * 250 for number in range(6000)]
    fs.call(lambda: [os.mknod(f"dir/{name}") for name in names])
    assert diff(fs).stdout.splitlines() == [f"A {name}" for name in names]


def test_it_agrees_with_a_comparison_from_outside(mount):
    def survey():
        tree = describe("dir", without=("atime", "links"))
        return {name: facts if "data" in facts else {**facts, "mtime": None}
                for name, facts in tree.items()}

    def check():
        draws = random.Random(1)
        os.mkdir("dir")
        for _ in range(25):
            snapshot(fs)
            old = survey()
            for _ in range(draws.randrange(25)):
                first, second = ("dir/" + "/".join(draws.choices("ab", k=draws.randint(1, 3)))
                                 for _ in range(2))
                with contextlib.suppress(OSError):
                    draws.choice([
                        lambda: os.makedirs(first), lambda: write(first, draws.randbytes(2)),
                        lambda: os.rename(first, second), lambda: os.link(first, second),
                        lambda: os.unlink(first), lambda: shutil.rmtree(first),
                        lambda: os.chmod(first, draws.choice([0o700, 0o755]))])()
            new = survey()
            assert diff(fs).stdout.splitlines() == [
                f"{'A' if name not in old else 'D' if name not in new else 'M'} {name}"
                for name in sorted({*old, *new}) if old.get(name) != new.get(name)]
    fs = mount()
    fs.call(check)
