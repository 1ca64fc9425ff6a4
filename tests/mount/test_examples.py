"""Each directory of examples/ finds the bug that it names."""

import os

import pytest

import harness
from harness import ME
from trials import findings


@pytest.mark.parametrize("example, programs, cause, path", [
    ("etcd", ["etcd", "etcdctl"], "torn-write", "data/member/snap/db"),
    ("redis", ["redis-server", "redis-cli"], "missing-fsync", "users.acl"),
    ("leveldb", ["g++"], "missing-fsync", "db/CURRENT")])
def test_an_example_finds_its_bug(namespace, rcufs, example, programs, cause, path):
    harness.need_programs(*programs)
    if example == "leveldb" and not os.path.exists("/usr/include/leveldb/db.h"):
        pytest.skip("LevelDB is not installed")
    (finding,) = findings(ME.run(harness.SOURCE / "examples" / example / "crashtest", "--json",
                                 env={"PATH": f"{rcufs.parent}:{os.environ['PATH']}"}, check=False))
    assert (finding["cause"], finding["paths"]) == (cause, [path])
    assert finding["journal"] == (example != "leveldb")
