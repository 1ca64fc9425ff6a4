"""A client of the control ioctls that does only what a test tells it to."""

import errno
import fcntl
import os
import stat
import struct

from files import fails

HEADER, PACKET_BYTES = struct.Struct("QIi2QII"), 16320
HELLO = 2 << 30 | 64 << 16 | ord("R") << 8 | 0xC5
EXCHANGE = 3 << 30 | (HEADER.size + PACKET_BYTES) << 16 | ord("R") << 8 | 0xC6
STATS, _, SNAPSHOT, _, ROLLBACK, DIFF, _, EMPTY, CLONE, LOAD, SAVE, SAVE_TARGET = range(1, 13)
POLL, INPUT, DONE, CANCEL = range(100, 104)
(NONE, AGAIN, CLOSED, OUTPUT, PROGRESS, LIST, BARRIER, GRAFT, CHECK_WRITABLE, RESULT, FLUSH, PROBE,
 FEED) = range(200, 213)
STEP = struct.Struct("IIQQII2q2Q4q")
CREATE, LINK, DATA, XATTR, END = range(5)


def send(fd, kind, call=0, body=b"", length=None):
    """Returns the answer's call, type, code and bytes."""
    header = HEADER.pack(call, kind, 0, 0, 0, 0, len(body) if length is None else length)
    packet = bytearray(header + body.ljust(PACKET_BYTES, b"\0"))
    fcntl.ioctl(fd, EXCHANGE, packet)
    fields = HEADER.unpack_from(packet)
    return *fields[:3], bytes(packet[HEADER.size:][:fields[-1]])


def exchange(fd, kind, call=0, body=b"", length=None):
    return send(fd, kind, call, body, length)[:3]


def _converse(fd, call, wanted):
    while (answer := send(fd, POLL, call))[1] not in (wanted, RESULT):
        if answer[1] == PROBE:
            with fails(errno.ECANCELED):
                os.mkdir(answer[3][1:-1], dir_fd=fd)
        if answer[1] in (GRAFT, FLUSH, PROBE, BARRIER):
            exchange(fd, DONE, call)
    assert answer[1] == wanted, answer
    return answer


def advance(fd, call, wanted):
    """Goes on as finish() does until a packet of that type comes, and returns its bytes."""
    return _converse(fd, call, wanted)[3]


def finish(fd, call):
    """Probes fd's directory, claims to do all else that is asked, and returns the result."""
    return _converse(fd, call, RESULT)[2]


def destination(name):
    return b"\0" + struct.pack("QII256s1024s", 1, 0, 0, name, b"archive")


def step(kind, name=b"", body=b"", mode=stat.S_IFREG | 0o644, offset=0, nanoseconds=0):
    """A struct step of a load, and what follows it."""
    return STEP.pack(kind, len(name), len(body), offset, mode, *[0] * 8, nanoseconds) + name + body
