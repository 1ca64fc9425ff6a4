"""A database is initialised once, and rolled back after each round of changes."""

import pytest

from harness import USER
from postgres import SERVERS, Cluster


@pytest.mark.skipif(not SERVERS, reason="PostgreSQL is not installed")
def test_every_round_starts_from_the_same_database(mount, scratch):
    fs = mount(user=USER)
    cluster = Cluster(fs, scratch)
    cluster.run("initdb", "--username=test", "--auth=trust", "--data-checksums")
    with cluster.running("fast"):
        cluster.query("create table t as select n from generate_series(1, 10000) n;"
                      "create index on t (n)")
    fs.rcufs("snapshot", fs.path, "clean")

    for stop in ("fast", "immediate", "fast"):
        with cluster.running(stop):
            assert cluster.query("select count(*), sum(n) from t") == "10000|50005000"
            assert cluster.query("select n from t where n = 78") == "78"
            cluster.query("create database fresh")  # fails if the last round's is still there
            cluster.query("delete from t where n % 2 = 0; create table u as table t")
            cluster.query("vacuum full t")
            assert cluster.query("select count(*) from t") == "5000"
        fs.rcufs("rollback", fs.path, "clean")
    assert "Bad checksums:  0" in cluster.run("pg_checksums", "--check")
