"""scripts/check-layers finds the includes that break the layout, and no others."""

import pytest

from harness import ME, SOURCE


def check(root, files):
    for name, includes in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f"#include {header}\n" for header in includes.split()))
    return ME.run(SOURCE / "scripts/check-layers", root, check=False)


def test_includes_may_point_down_sideways_and_within_a_module(scratch):
    done = check(scratch, {
        "fs/crash/log.c": '"fs/fault/rule.h" "base/x.h" <stdio.h>',
        "fs/fault/rule.h": '"fs/archive/tar.h"',
        "fs/archive/tar.h": "<tar.h>",
        "base/x.c": '"base/x_impl.h"',
        "base/x.h": '"base/x_impl.h"',
        "base/x_impl.h": '"base/x.h"',
    })
    assert (done.returncode, done.stderr) == (0, "")


def test_inline_code_may_not_call_a_file_that_includes_it(scratch):
    (scratch / "base").mkdir()
    (scratch / "base/a.c").write_text('#include "base/b.h"\nint slow(void)\n{\n    return 0;\n}\n')
    (scratch / "base/b.h").write_text(
        "int slow(void);\nstatic inline int fast(void)\n{\n    return slow();\n}\n")
    done = check(scratch, {})
    assert done.returncode == 1 and "closes a cycle" in done.stderr


@pytest.mark.parametrize("files, fault", [
    ({"base/a.c": '<stdio.h> "walk/b.h"', "walk/b.h": ""}, "base/a.c:2: points up, to walk/b.h"),
    ({"base/a.c": '"../walk/b.h"', "walk/b.h": ""}, "points up"),
    ({"fs/core/a.c": "<rcufs.h>", "fs/include/rcufs.h": ""}, "points up"),
    ({"base/a.c": '"base/b.h"', "base/b.c": '"base/c.h"', "base/c.h": '"base/a.h"',
      "base/a.h": "", "base/b.h": ""}, "closes a cycle: base/"),
    ({"fs/crash/a.h": '"fs/fault/b.h"', "fs/fault/b.h": '"fs/crash/a.h"'}, "closes a cycle"),
    ({"fs/archive/load/a.c": '"fs/archive/save/b.h"', "fs/archive/save/b.h": ""}, "crosses"),
    ({"fs/job/a.c": '"fs/cli/b.h"', "fs/cli/b.h": ""}, "points up"),
    ({"fs/fuse/a.c": '"fs/core/inode_impl.h"', "fs/core/inode_impl.h": ""},
     "fs/fuse/a.c:1: includes fs/core/inode_impl.h"),
    ({"fs/fuse/a.c": '"fs/crash/b.h"', "fs/crash/b.h": '"fs/core/inode_impl.h"',
      "fs/core/inode_impl.h": ""}, "fs/fuse/a.c:1: includes fs/core/inode_impl.h"),
    ({"fs/new/a.c": ""}, "is in no layer"),
])
def test_an_include_that_breaks_the_layout_is_named(scratch, files, fault):
    done = check(scratch, files)
    assert done.returncode == 1
    assert fault in done.stderr and len(done.stderr.splitlines()) == 1
