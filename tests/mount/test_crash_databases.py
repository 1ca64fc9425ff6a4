"""SQLite and PostgreSQL pass where they promise to be durable, and are caught where they do not."""

import contextlib
import re
import shutil
import sys

import pytest

import harness
from harness import ME, USER, wait_until
from postgres import SERVERS, Cluster

SQLITE_WRITER = """
import os, sqlite3, sys
db = sqlite3.connect(os.environ["RCUFS_DIR"] + "/db", isolation_level=None)
db.executescript(f"pragma synchronous = {sys.argv[1]}; pragma wal_autocheckpoint = 8")
for n in range(1, 5):
    db.execute("insert into t values (?, zeroblob(3000) || ?)", (n, n))
    print(n, flush=True)
"""
INTACT = 'test "$(sqlite3 "$RCUFS_DIR/db" "pragma integrity_check" | tee -a /dev/stderr)" = ok'
COMPLETE = """n=$(wc -l < "$RCUFS_OUTPUT")
    found=$(sqlite3 "$RCUFS_DIR/db" "pragma integrity_check; select count(*) from t where n <= $n")
    echo $found of $n; test "$(echo $found)" = "ok $n" """


def states_passed(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return int(re.match(r"passed: (\d+) distinct", result.stdout)[1])


@pytest.fixture
def sqlite(namespace, rcufs):
    harness.need_programs("sqlite3")

    def crashtest(journal, synchronous, check):
        setup = (f'sqlite3 "$RCUFS_DIR/db" "pragma journal_mode = {journal};'
                 'create table t (n primary key, data)" > /dev/null')
        return ME.run(rcufs, "crashtest", "--setup", setup, "--check", check, "--",
                      sys.executable, "-c", SQLITE_WRITER, synchronous, check=False)
    return crashtest


def test_sqlite_without_syncs_is_corrupted(sqlite):
    result = sqlite("delete", "off", INTACT)
    assert result.returncode == 1 and "an fsync of 'db' would have kept it" in result.stdout


@pytest.mark.parametrize("journal, synchronous", [("wal", "full"), ("delete", "extra")])
def test_sqlite_with_every_sync_keeps_each_acknowledged_row(sqlite, journal, synchronous):
    assert states_passed(sqlite(journal, synchronous, COMPLETE)) > 40


@pytest.mark.parametrize("journal, synchronous, loss", [
    ("wal", "normal", "'db-wal' comes too late"),
    ("delete", "full", "the removal of 'db-journal'")])
def test_sqlite_with_one_sync_less_loses_a_row_but_stays_intact(sqlite, journal, synchronous, loss):
    result = sqlite(journal, synchronous, COMPLETE)
    assert result.returncode == 1 and loss in result.stdout
    assert re.search(r"^    ok \d of \d$", result.stdout, re.MULTILINE)


@pytest.fixture(scope="module")
def template(top):
    """A directory for load=, which holds a new cluster with an empty table."""
    if not SERVERS:
        pytest.skip("PostgreSQL is not installed")
    path = top / "cluster"
    path.mkdir()
    shutil.chown(path, USER.uid, USER.gid)
    cluster = Cluster(harness.Place(path, USER), path)
    cluster.run("initdb", "--username=test", "--auth=trust", "--data-checksums", "--no-sync")
    USER.run(cluster.programs / "postgres", "--single", "-D", path, "postgres",
             input="create table t (n int primary key, data text)")
    yield path
    shutil.rmtree(path)


def insert(n):
    return f"insert into t values ({n}, repeat('{n}', 1500)) returning n"


@pytest.fixture
def postgres(namespace, rcufs, template, scratch):
    """The check recovers in single-user mode, which is the same recovery and starts sooner."""
    def crashtest(settings, statements, *flags):
        programs = Cluster(None, scratch).programs
        setup = (f'pg_ctl -sD "$RCUFS_DIR" -l {scratch}/log start '
                 f"""-o "-c listen_addresses='' -k {scratch} {settings}" """)
        command = ('psql -XAtq -v ON_ERROR_STOP=1 "$@"; status=$?;'
                   'pg_ctl -sD "$RCUFS_DIR" -m immediate stop; exit $status')
        check = """n=$(wc -l < "$RCUFS_OUTPUT"); rm -f "$RCUFS_DIR/postmaster.pid"
            echo "select count(*) as rows from t where n <= $n and data = repeat(n::text, 1500)" |
                postgres --single -D "$RCUFS_DIR" postgres | tee -a /dev/stderr |
                grep -q "rows = .$n\\"" """
        environment = {"PATH": f"{programs}:/usr/bin:/bin", "PGHOST": scratch, "PGPORT": 5432,
                       "PGUSER": "test", "PGDATABASE": "postgres"}
        return USER.run(rcufs, "crashtest", "-o", f"load={template},mode=700", *flags, "--setup",
                        setup, "--check", check, "--", "sh", "-c", command, "sh",
                        *(f"--command={each}" for each in statements), env=environment, check=False)
    return crashtest


def test_postgresql_recovers_every_acknowledged_commit(postgres):
    result = postgres("", [insert(1), insert(2), "checkpoint", insert(3)], "--seeds", 4,
                      "--states", 16)
    assert states_passed(result) == 17  # with the setup's own


def test_postgresql_without_fsync_is_caught(postgres):
    result = postgres("-c fsync=off", [insert(1)])
    assert result.returncode == 1 and 'rows = "0"' in result.stdout
    assert "an fsync of 'pg_wal/0000" in result.stdout


def test_postgresql_passes_without_a_check(namespace, rcufs, template, scratch):
    """Each start rewrites postmaster.opts, and removes and remakes its caches and statistics."""
    start = f"""pg_ctl -sw -l {scratch}/log start -o "-c listen_addresses='' -k {scratch}" """
    session = (f'export PGDATA="$RCUFS_DIR"; {start} && psql -XAtq -c "$0" -c checkpoint;'
               'status=$?; pg_ctl -s stop; exit $status')
    environment = {"PATH": f"{Cluster(None, scratch).programs}:/usr/bin:/bin", "PGHOST": scratch,
                   "PGPORT": 5432, "PGUSER": "test", "PGDATABASE": "postgres"}
    result = USER.run(rcufs, "crashtest", "-o", f"load={template},mode=700", "--setup",
                      session.replace("$0", insert(1)), "--", "sh", "-c", session,
                      f"{insert(2)}; truncate t; {insert(3)}", env=environment, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("retries", [False, True], ids=["panics", "retries"])
def test_postgresql_survives_a_failed_fsync_unless_it_retries(mount, template, scratch, retries):
    """data_sync_retry brings back what PostgreSQL did until 2018."""
    fs = mount(f"crash=strict,load={template},mode=700", USER)
    cluster = Cluster(fs, scratch)

    def checkpoints():
        with contextlib.suppress(AssertionError):
            return cluster.query("checkpoint") == ""

    fs.sh(f"echo data_sync_retry = {retries} >> postgresql.conf")
    with cluster.running("immediate"):
        cluster.query(insert(1))
        # The first read sets a hint bit, which logs the whole page. Later, that would save the row.
        assert cluster.query("select n from t") == "1"
        table = cluster.query("select pg_relation_filepath('t')")
        fs.rcufs("fault", fs.path, "--op", "fsync", "--path", table, "--errno", "EIO", "--times", 1)
        assert not checkpoints()
        wait_until(checkpoints, "a checkpoint", 30)
        assert cluster.query("select n from t") == "1"
    assert ("PANIC:  could not fsync" in (scratch / "log").read_text()) != retries

    fs.rcufs("crash", fs.path)
    fs.sh("rm -f postmaster.pid")
    with cluster.running("immediate"):
        assert cluster.query("select n from t") == ("" if retries else "1")
