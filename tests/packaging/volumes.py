"""The volume driver as a process, and a client that calls it as Docker's engine does."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

from harness import ME, MIB, SOURCE, wait_until

PROGRAM = SOURCE / "integrations/volume/rcufs-volume"


def make_archive(scratch):
    """Its name would set a second option if it were not quoted."""
    (scratch / "fixture").mkdir(0o750)
    (scratch / "fixture/data").write_text("clean\n")
    (scratch / "fixture/large").write_bytes(os.urandom(MIB))
    ME.run("tar", "-cf", "a,size=1.tar", "--owner=7", "--group=8", "-C", "fixture", ".",
           cwd=scratch)
    return str(scratch / "a,size=1.tar")


class Driver:
    def __init__(self, home, path, user=ME):
        self.user = user
        self.socket, self.root = home / "rcufs.sock", home / 'the "root", here'
        self.env = {"PATH": path}
        # A copy, since an ordinary user may be unable to reach the source.
        self.program = shutil.copy(PROGRAM, home)
        self.process = None

    def command(self, *extra):
        return [self.program, "--socket", self.socket, "--root", self.root, *extra]

    def start(self, *extra):
        self.process = self.user.popen(*self.command(*extra), env=self.env, stderr=subprocess.PIPE)

        def answers():
            assert self.process.poll() is None, self.process.stderr.read()
            with socket.socket(socket.AF_UNIX) as probe:
                return not probe.connect_ex(str(self.socket))
        wait_until(answers, "the driver")
        self.call("List")

    def stop(self):
        """The driver must end quietly: a traceback is a request that it did not expect."""
        self.process.terminate()
        assert (self.process.communicate()[1], self.process.returncode) == (b"", 0)

    def exchange(self, method, body, length=None):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(self.socket))
            link.sendall(f"POST /{method} HTTP/1.1\r\nHost: plugin.moby.localhost\r\n"
                         f"Content-Length: {len(body) if length is None else length}\r\n"
                         "Accept: application/vnd.docker.plugins.v1.2+json\r\n\r\n".encode() + body)
            head, _, reply = link.makefile("rb").read().partition(b"\r\n\r\n")
        return int(head.split()[1]), json.loads(reply)

    def _ask(self, verb, fields):
        return self.exchange(f"VolumeDriver.{verb}", json.dumps(fields).encode() + b"\n")

    def call(self, verb, **fields):
        status, reply = self._ask(verb, fields)
        assert (status, reply.pop("Err")) == (200, "")
        return reply

    def refusal(self, verb, **fields):
        status, reply = self._ask(verb, fields)
        assert status == 500
        return reply["Err"]

    def create(self, name, options=None):
        self.call("Create", Name=name, Opts=options)
        return Path(self.call("Path", Name=name)["Mountpoint"])

    def names(self):
        return [volume["Name"] for volume in self.call("List")["Volumes"]]

    def kill_daemon_of(self, path):
        stats = self.user.run("rcufs", "stats", "--json", path, env=self.env).stdout
        ME.run("kill", "-KILL", json.loads(stats)["pid"])
        wait_until(lambda: self.user.run("stat", "-f", path, check=False).returncode,
                   "the daemon's end")
