"""A command meets each signal and job-control event under `rcufs run` as it does bare.

Each case is played both ways. Its record is the signals that the command and the other member of
its pipeline got, what they read from the terminal, and what waitpid() told their shell.
"""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path
from signal import (SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN,
                    SIGTTOU)

import pytest

import harness
from harness import ME, wait_until

pytestmark = pytest.mark.usefixtures("namespace")

# Runs each line that comes on descriptor 3, and answers on 4.
PUPPET = """
import os, sys, _signal as signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
def hold(*numbers):
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
def take(number, seconds):
    return bool(signal.sigtimedwait([number], seconds))
for line in open(3):
    os.write(4, b"%r\\n" % (eval(line),))
"""
KEYS = {SIGINT: b"\x03", SIGQUIT: b"\x1c", SIGTSTP: b"\x1a"}
CANCELLING = (SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU)  # the first discards the others, and they it
CATCHABLE = sorted(signal.valid_signals() - {SIGKILL, SIGSTOP})


def state(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


class Puppet:
    """A program that does as it is told, started as a shell starts one."""

    def __init__(self, prefix, enter, terminal):
        (orders, self._orders), (answers, theirs) = os.pipe(), os.pipe()
        self.child = os.fork()
        if not self.child:
            try:
                enter()
                for number in CATCHABLE:
                    signal.signal(number, signal.SIG_DFL)
                ends = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 100) for fd in (orders, theirs)]
                if terminal is not None:
                    os.dup2(terminal, 0)
                os.dup2(ends[0], 3)
                os.dup2(ends[1], 4)
                words = [*map(str, prefix), sys.executable, "-ISc", PUPPET]
                os.execvp(words[0], words)
            finally:
                os._exit(99)
        os.close(orders)
        os.close(theirs)
        self._answers = open(answers)
        self.pid = int(self.ask("os.getpid()"))

    def tell(self, line):
        os.write(self._orders, line.encode() + b"\n")

    def hear(self):
        return self._answers.readline().strip()

    def ask(self, line):
        self.tell(line)
        return self.hear()

    def wait(self):
        """What a shell learns next."""
        status = os.waitpid(self.child, os.WUNTRACED)[1]
        if os.WIFSTOPPED(status):
            wait_until(lambda: state(self.pid) == "T", "the command to stop")
            return f"stopped by {os.WSTOPSIG(status)}"
        code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code


class Job:
    """The calling process becomes the shell of a new session, and starts a job in it."""

    def __init__(self, wrapper, place, habit, on_terminal):
        self.place, self.habit, self.peer, self.terminal = place, habit, None, None
        self.wrapped = bool(wrapper)
        if on_terminal:
            self.master, self.terminal = os.openpty()
        signal.signal(SIGTTOU, signal.SIG_IGN)
        signal.signal(SIGHUP, signal.SIG_IGN)
        if place != "session":
            self._begin_session()
        self.group = 0
        if place == "script":
            self.peer = self._start([])
        self.command = self._start(wrapper + ["timeout", "60"] * (habit == "timeout"))
        if place == "pipeline":
            self.peer = self._start([])
        if habit == "setpgid" and place != "session":
            self.command.ask("os.setpgid(0, 0)")

    def _begin_session(self):
        os.setsid()
        if self.terminal is not None:
            fcntl.ioctl(self.terminal, termios.TIOCSCTTY, 0)

    def _start(self, prefix):
        def enter():
            if self.place == "session":
                return self._begin_session()
            os.setpgid(0, self.group)
            if self.terminal is not None and not self.group:
                os.tcsetpgrp(self.terminal, os.getpid())
        started = Puppet(prefix, enter, self.terminal)
        self.group = self.group or started.child
        return started

    def send(self, number, by):
        if by == "key":
            os.write(self.master, KEYS[number])
        elif by == "resize":
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 9, 9, 0, 0))
        elif by == "itself":
            self.command.ask(f"os.kill(0, {number})")
        elif by == "killpg":
            os.killpg(self.group, number)
        else:
            os.kill(self.command.child, number)

    def resume(self, foreground=True):
        if self.terminal is not None:
            os.tcsetpgrp(self.terminal, self.group if foreground else os.getpgrp())
        os.killpg(self.group, SIGCONT)

    def reads(self, puppet):
        os.write(self.master, b"line\n")
        return puppet.ask("os.read(0, 9)")

    def close(self):
        for pid in harness.descendants(os.getpid()):
            # The daemon is left to clean up.
            with contextlib.suppress(OSError):
                if os.getpgid(pid) in (self.group, os.getpgid(self.command.pid)):
                    os.kill(pid, SIGKILL)
        with contextlib.suppress(OSError):
            os.killpg(self.group, SIGKILL)


def counted(by, numbers):
    """Who gets each signal, and whether a second copy follows."""
    def event(job):
        puppets = [job.command, *filter(None, [job.peer])]
        for puppet in puppets:
            puppet.ask(f"hold({SIGCONT}, *{list(map(int, numbers))})")
        if job.wrapped and job.habit == "setpgid" and job.place == "pipeline":
            wait_until(lambda: any(os.getpgid(pid) == job.command.pid != pid
                                   for pid in harness.descendants(job.command.child)),
                       "run to notice the new group")
        together = job.place != "script" or job.habit == "stays"
        due = [together or by in ("kill", "itself"), by != "kill" and (together or by != "itself")]
        record = []
        for number in numbers:
            # Held still, run cannot send a copy so soon that the kernel merges the two.
            held = (job.wrapped and by != "kill" and job.habit == "stays"
                    and number not in CANCELLING)
            if held:
                os.kill(job.command.child, SIGSTOP)
                os.waitpid(job.command.child, os.WUNTRACED)
            job.send(number, by)
            record += [puppet.ask(f"take({number}, {5 * wait})")
                       for puppet, wait in zip(puppets, due)]
            if held:
                os.kill(job.command.child, SIGCONT)
                job.command.ask(f"take({SIGCONT}, 5)")
            if number in (*CANCELLING, numbers[-1]):
                time.sleep(0.03)
                record += [puppet.ask("signal.sigpending()") for puppet in puppets]
        return record
    return event


def ended(number, by):
    def event(job):
        job.command.ask("__import__('resource').setrlimit(4, (0, 0))")  # no core
        job.send(number, by)
        status = job.command.wait()
        wait_until(lambda: state(job.command.pid) == "Z", "the command to end")
        return status, job.peer and by != "kill" and job.peer.wait()
    return event


def stopped(number, by):
    def event(job):
        record = []
        for _ in range(2):
            job.send(number, by)
            record += [job.command.wait(), job.peer and by != "kill" and job.peer.wait()]
            job.resume()
            record.append(job.command.ask("1") if job.terminal is None else job.reads(job.command))
            wait_until(lambda: state(job.command.child) == "S", "run to have resumed too")
        return record
    return event


def overtaken(first, second):
    """The second signal discards the first in each process that has yet to take it."""
    def event(job):
        def is_settled():
            time.sleep(0.002)
            processes = [job.command.child, job.command.pid]
            return {state(pid) for pid in processes} == {"S" if second == SIGCONT else "T"}
        job.send(second, "killpg")
        for microseconds in range(0, 200, 2):
            wait_until(is_settled, "the second signal to hold")
            job.send(first, "killpg")
            until = time.perf_counter() + microseconds / 1e6
            while time.perf_counter() < until:
                continue
            job.send(second, "killpg")
        wait_until(is_settled, "the second signal to hold")
    return event


def stops_itself(then):
    def event(job):
        job.command.tell(f"os.kill(os.getpid(), {SIGSTOP}) or os._exit(7)")
        first = job.command.wait()
        os.kill(job.command.pid, then)
        return first, job.command.wait()
    return event


def is_resumed_while_dying(job):
    job.command.ask("globals().update(ballast=b'x' * (128 << 20))")  # to die slowly
    job.send(SIGTSTP, "killpg")
    first = job.command.wait()
    os.kill(job.command.pid, SIGKILL)
    job.resume()
    return first, job.command.wait()


def takes_turns_at_the_terminal(job):
    return [job.reads(puppet) for puppet in [job.command, job.peer or job.command] * 2]


def is_in_the_foreground(job):
    return wait_until(lambda: job.command.ask("os.tcgetpgrp(0) == os.getpgrp()") == "True", "it")


def reads_in_the_background(job):
    job.send(SIGTSTP, "key")
    record = [job.command.wait(), job.peer and job.peer.wait()]
    job.resume(foreground=False)
    job.command.tell("os.read(0, 9)")
    record += [job.command.wait(), job.peer and job.peer.wait()]
    job.resume()
    os.write(job.master, b"line\n")
    return record, job.command.hear()


def ignores_ctrl_z_without_a_shell(job):
    job.send(SIGTSTP, "key")
    return job.reads(job.command)


def is_hung_up_on(job):
    os.close(job.master)
    return job.command.wait()


LED = ["alone", "pipeline"]
ANY = [*LED, "script", "session"]
PLAIN = ["stays", "setpgid"]
ALL = [*PLAIN, "timeout"]
# name, event, whether it needs a terminal, places, habits
EVENTS = [
    ("every signal by kill", counted("kill", CATCHABLE), False, ["pipeline", "script"], PLAIN),
    ("every signal by killpg", counted("killpg", CATCHABLE), False, ANY[1:], PLAIN),
    ("signals to its own group", counted("itself", [SIGINT, SIGTERM]), True, ANY[1:], PLAIN),
    ("keys", counted("key", list(KEYS)), True, ANY[1:], PLAIN),
    ("resize", counted("resize", [signal.SIGWINCH]), True, ANY[1:], PLAIN),
    ("Ctrl-C", ended(SIGINT, "key"), True, [*LED, "session"], ALL),
    ("Ctrl-backslash", ended(SIGQUIT, "key"), True, ["alone"], ALL),
    ("TERM by kill", ended(SIGTERM, "kill"), False, ["alone", "script"], ALL),
    ("HUP by killpg", ended(SIGHUP, "killpg"), False, ["pipeline", "session"], ALL),
    ("KILL by killpg", ended(SIGKILL, "killpg"), False, ["pipeline"], ALL),
    ("Ctrl-Z and fg", stopped(SIGTSTP, "key"), True, LED, ALL),
    ("TSTP by killpg", stopped(SIGTSTP, "killpg"), False, ["pipeline"], ALL),
    ("TTIN by kill", stopped(SIGTTIN, "kill"), True, ["alone"], PLAIN),
    ("STOP by killpg", stopped(SIGSTOP, "killpg"), True, ["pipeline", "script"], ["stays"]),
    ("TSTP right after CONT", overtaken(SIGCONT, SIGTSTP), False, ["alone"], ["stays"]),
    ("CONT right after TSTP", overtaken(SIGTSTP, SIGCONT), False, ["alone"], ["stays"]),
    ("stops itself and is continued", stops_itself(SIGCONT), False, ["alone", "session"], PLAIN),
    ("stops itself and is killed", stops_itself(SIGKILL), True, ["script"], PLAIN),
    ("resumed while dying", is_resumed_while_dying, False, ["alone"], PLAIN),
    ("reading", takes_turns_at_the_terminal, True, [*LED, "session"], ALL),
    ("foreground", is_in_the_foreground, True, ["alone"], ALL),
    ("bg", reads_in_the_background, True, LED, PLAIN),
    ("Ctrl-Z without a shell", ignores_ctrl_z_without_a_shell, True, ["session"], ALL),
    ("hang-up", is_hung_up_on, True, ["session"], ALL),
]


@pytest.mark.time_limit(20)
@pytest.mark.parametrize("event, on_terminal, place, habit", [
    pytest.param(event, on_terminal, place, habit, id=f"{name}-{place}-{habit}")
    for name, event, on_terminal, places, habits in EVENTS for place in places for habit in habits
    if (place, habit) != ("session", "setpgid")  # a session's leader may not
])
def test_the_command_fares_as_it_does_bare(rcufs, scratch, event, on_terminal, place, habit):
    def play(wrapper):
        os.environ["TMPDIR"] = str(scratch)
        job = Job(wrapper, place, habit, on_terminal)
        try:
            return event(job)
        finally:
            job.close()
    assert ME.call(play, [rcufs, "run", "--"]) == ME.call(play, [])
    wait_until(lambda: not os.listdir(scratch), "the mount point to go")


@pytest.mark.parametrize("command", ["sh -c", "timeout 30 sh -c"])
def test_an_interrupt_to_a_scripts_group_ends_the_script_as_it_does_bare(rcufs, command):
    def play(wrapper):
        script = f'{wrapper} {command} "echo; exec sleep 0.5"; exit 0'
        with ME.popen("bash", "-c", script, stdout=subprocess.PIPE,
                      start_new_session=True) as shell:
            shell.stdout.readline()
            # Until bash waits for its command, SIGINT ends it whatever the command does.
            wait_until(lambda: state(shell.pid) in "SZ", "the shell to wait")
            os.killpg(shell.pid, SIGINT)
        return shell.returncode
    assert play(f"{rcufs} run") == play("")
