"""Stand-ins for a stock container that is given a directory, as by `docker run -v`.

Each has its own user, mount, PID and network namespaces, no /dev/fuse and no capability.
"""

import shlex

from harness import library_directories, need_programs

WORK = "/run/work"
BIN = "/run/bin"


def bubblewrap(program, volumes):
    """The user keeps their uid, and sees little of the host but /usr."""
    words = ["bwrap", "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent",
             "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
             "--ro-bind", program, f"{BIN}/rcufs"]
    for path in ("/usr", "/bin", "/lib", "/lib64", *library_directories(program)):
        words += ["--ro-bind-try", path, path]
    for source, target, mode in volumes:
        words += {"rw": ["--bind", source, target], "ro": ["--ro-bind", source, target],
                  "tmpfs": ["--tmpfs", target]}[mode]
    return [*words, "--"]


def unshare(program, volumes):
    """The user seems to be root, and the host's path to the mount is covered."""
    steps = [["mount", "-t", "tmpfs", "none", "/run"], ["mkdir", BIN, WORK, "/run/dev"],
             ["touch", f"{BIN}/rcufs", "/run/dev/null"],
             ["mount", "--bind", program, f"{BIN}/rcufs"]]
    for source, target, mode in volumes:
        steps.append(["mount", "-t", "tmpfs", "none", target] if mode == "tmpfs"
                     else ["mount", "--bind", source, target])
        if mode == "ro":
            steps.append(["mount", "-o", "remount,bind,ro", target])
    steps += [["mount", "--bind", "/dev/null", "/run/dev/null"],
              ["mount", "--rbind", "/run/dev", "/dev"],
              ["mount", "-t", "tmpfs", "none", "/var/tmp"]]
    script = "".join(f"{shlex.join(map(str, step))}\n" for step in steps)
    return ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--kill-child",
            "--mount-proc", "sh", "-ec",
            f'{script} exec setpriv --bounding-set=-all --no-new-privs "$@"', "sh"]


class Container:
    """A volume is (source, target, "rw", "ro" or "tmpfs"). /run is the user's to write."""

    def __init__(self, runtime, user, program, *volumes):
        need_programs("bwrap", "unshare", "setpriv")
        self.user = user
        self.prefix = [*runtime(program, volumes), "env", "-C", WORK, f"PATH={BIN}:/usr/bin:/bin"]

    def run(self, *command, **options):
        __tracebackhide__ = True
        return self.user.run(*self.prefix, *command, **options)

    def sh(self, script, **options):
        __tracebackhide__ = True
        return self.run("bash", "-euo", "pipefail", "-c", script, **options).stdout

    def attempt(self, *words):
        return self.run("rcufs", *words, check=False)
