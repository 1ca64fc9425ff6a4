"""Running a PostgreSQL server whose data is on a mount."""

import contextlib
import glob
from pathlib import Path

from harness import USER

SERVERS = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))


class Cluster:
    def __init__(self, fs, outside):
        self.fs, self.outside = fs, outside
        self.programs = Path(SERVERS[-1]).parent

    def run(self, program, *arguments):
        environment = {"PGDATA": self.fs.path, "PGHOST": self.outside, "PGPORT": 5432,
                       "PGUSER": "test", "PGDATABASE": "postgres"}
        return USER.run(self.programs / program, *arguments, env=environment).stdout

    def query(self, text):
        return self.run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", text).strip()

    @contextlib.contextmanager
    def running(self, stop):
        self.run("pg_ctl", "start", "-l", self.outside / "log",
                 "-o", f"-c listen_addresses='' -k {self.outside}")
        try:
            yield
        finally:
            self.run("pg_ctl", "stop", "-m", stop)
