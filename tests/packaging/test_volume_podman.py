"""Real containers on the volume driver's volumes, under Podman."""

import os
import signal

import pytest

import manual
from harness import ME, USER, need_programs, need_root
from volumes import Driver, make_archive


class Podman:
    """An ordinary user's, with its own storage and configuration, and an image of BusyBox.

    Without root and without systemd, it gives a container no cgroup.
    """

    def __init__(self, home, driver, rcufs):
        self.home = home
        (home / "containers.conf").write_text(
            f'[engine]\nevents_logger = "none"\ncgroup_manager = "cgroupfs"\nruntime = "runc"\n'
            f'lock_type = "file"\nvolume_plugin_timeout = 60\n'
            f'[engine.volume_plugins]\nrcufs = "{driver.socket}"\n')
        self.env = {"CONTAINERS_CONF": home / "containers.conf", "TMPDIR": home, "HOME": home,
                    "XDG_RUNTIME_DIR": home, "XDG_CONFIG_HOME": home, "XDG_DATA_HOME": home}
        self.prefix = ["podman", "--root", home / "storage", "--runroot", home / "run",
                       "--tmpdir", home / "tmp", "--storage-driver", "vfs"]
        # The command under test stands in for the static one, so it needs its libraries.
        libraries = [word for word in ME.run("ldd", rcufs).stdout.split() if word.startswith("/")]
        self.binds = [word for source, target in [(rcufs, "/bin/rcufs"), *zip(libraries, libraries)]
                      for word in ("-v", f"{source}:{target}:ro")]
        ME.run("sh", "-ec", "mkdir -p image/bin; cp /bin/busybox image/bin; chroot image "
               "/bin/busybox --install -s /bin; tar -cf image.tar -C image .", cwd=home)

    def __call__(self, *words, **options):
        __tracebackhide__ = True
        return USER.run(*self.prefix, *words, env=self.env, **options)

    def create(self, name, *options, **how):
        flags = [word for each in options for word in ("-o", each)]
        return self("volume", "create", "--driver", "rcufs", *flags, name, **how)

    def run(self, volume, script, **options):
        __tracebackhide__ = True
        return self("run", "--rm", "--pull=never", "--network=none", "--cap-drop=all", *self.binds,
                    "-v", f"{volume}:/data", "localhost/image", "sh", "-ec", script, **options)

    def close(self):
        """Ends the process by which Podman keeps its namespaces."""
        for file in self.home.glob("**/pause.pid"):
            os.kill(int(file.read_text()), signal.SIGKILL)


@pytest.fixture
def engine(mountpoint, path, rcufs):
    """An ordinary user's Podman and driver."""
    need_root("to prepare an ordinary user's machine")
    need_programs("podman", "runc", "busybox")
    home = mountpoint(USER)
    # As on a host with systemd, the driver's later mounts must reach Podman's namespace.
    ME.run("mount", "--bind", "--make-shared", home, home)
    driver = Driver(home, path, USER)
    driver.start()
    podman = Podman(home, driver, rcufs)
    yield podman, driver
    podman.close()
    driver.stop()


def test_podmans_containers_roll_back_and_crash_their_volumes_without_privilege(engine, scratch):
    podman, driver = engine
    podman("import", podman.home / "image.tar", "localhost/image")
    podman.create("seed", f"load={make_archive(scratch)}")
    podman.create("job", "from=seed")
    assert podman.run("job", """
        test ! -e /dev/fuse; grep -q 'CapEff:.0*$' /proc/self/status
        rcufs snapshot /data clean; rm /data/data; touch /data/litter; rcufs diff /data clean
        rcufs rollback /data clean; cat /data/data; ls /data
        rcufs clone /data/../seed /data/stolen || rcufs fault --clear /data || echo refused
        """).stdout == "D data\nA litter\nclean\ndata\nlarge\nrefused\n"

    podman.create("crashes", "crash=strict")
    result = podman.run("crashes", manual.blocks("volumes.md", "Crash testing", "sh")[1])
    assert result.stdout == "kept\n" and "Input/output error" in result.stderr

    assert "unknown option" in podman.create("bad", "sise=1", check=False).stderr
    driver.kill_daemon_of(driver.call("Path", Name="seed")["Mountpoint"])
    assert '"state": "gone"' in podman("volume", "inspect", "seed").stdout
    assert "is gone" in podman.run("seed", "true", check=False).stderr
    podman("volume", "rm", "--all")
    assert driver.names() == []
