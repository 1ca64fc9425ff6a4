"""A program on a terminal of its own."""

import fcntl
import os
import termios

import harness


class Terminal:
    def __init__(self, *command, **options):
        self.master, slave = os.openpty()
        self.seen = b""
        self.process = harness.ME.popen(
            *command, stdin=slave, stdout=slave, stderr=slave, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **options)
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.process.kill()
        self.process.wait()

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        """Returns what was shown up to the end of text."""
        while text not in self.seen:
            try:
                self.seen += os.read(self.master, 4096)
            except OSError:
                raise AssertionError(f"the terminal closed before {text}: {self.seen}") from None
        before, _, self.seen = self.seen.partition(text)
        return before + text

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None
