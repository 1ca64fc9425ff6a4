"""Every way of installing gives the same working command, library and documentation."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from harness import ME, SOURCE, USER, need_programs, watchdog

PROGRAM = r"""
#include <rcufs.h>
#include <stdio.h>

int main(void)
{
    struct rcufs *fs;
    struct stat found;
    if (rcufs_new("size=1m", &fs) || rcufs_mkdir(fs, "/a", 0750) || rcufs_stat(fs, "/a", &found))
        return 1;
    printf("%o\n", found.st_mode);
    rcufs_free(fs);
}
"""


def install(source, root):
    """Installs under root/usr, then removes the source and the build."""
    ME.run("meson", "setup", "--prefix", root / "usr", "-Dtests=false", "-Dbuildtype=plain",
           source / "build", source)
    ME.run("meson", "install", "-C", source / "build")
    shutil.rmtree(source)


def clone(destination):
    if not (SOURCE / ".git").exists():
        pytest.skip("needs a git checkout")
    # git distrusts a checkout that belongs to another user, as in many CI jobs.
    configuration = destination.with_name("gitconfig")
    configuration.write_text("[safe]\ndirectory = *\n")
    ME.run("git", "clone", SOURCE.as_uri(), destination, env={"GIT_CONFIG_GLOBAL": configuration})
    return destination


def from_clone(root):
    install(clone(root / "clone"), root)


def from_dist(root):
    checkout = clone(root / "clone")
    ME.run("meson", "setup", checkout / "build", checkout)
    ME.run("meson", "dist", "--no-tests", "-C", checkout / "build")
    [tarball] = checkout.glob("build/meson-dist/rcufs-*.tar.xz")
    (root / "unpacked").mkdir()
    ME.run("tar", "-xf", tarball, "--strip-components=1", "-C", root / "unpacked")
    shutil.rmtree(checkout)
    install(root / "unpacked", root)


@pytest.fixture(scope="module")
def deb(top):
    """The Debian package's path. It is unpacked beside itself."""
    need_programs("dpkg-buildpackage")
    with watchdog(300, top):
        package = Path(ME.run(SOURCE / "scripts/package", "deb", top / "deb").stdout.strip())
    ME.run("dpkg-deb", "--extract", package, package.parent)
    return package


@pytest.fixture(scope="module", params=[from_clone, from_dist, "from_deb"])
def prefix(request, top):
    if request.param == "from_deb":
        return request.getfixturevalue("deb").parent / "usr"
    root = top / request.param.__name__
    root.mkdir()
    with watchdog(300, top):
        request.param(root)
    return root / "usr"


def compile_and_run(prefix, scratch, code):
    [description] = prefix.glob("lib*/**/pkgconfig/rcufs.pc")
    flags = ME.run("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs",
                   "rcufs", env={"PKG_CONFIG_PATH": description.parent}).stdout.split()
    (scratch / "program.c").write_text(code)
    ME.run("cc", "-Wall", "-Wextra", "-Werror", "-o", "program", "program.c", *flags, cwd=scratch)
    return ME.run("./program", cwd=scratch,
                  env={"LD_LIBRARY_PATH": description.parents[1]}).stdout


def test_an_ordinary_user_mounts_with_the_installed_command(prefix, namespace):
    script = 'cd "$RCUFS_DIR" && echo stored >file && cat file && findmnt -no FSTYPE "$PWD"'
    result = USER.run(prefix / "bin/rcufs", "run", "--", "sh", "-c", script)
    assert result.stdout == "stored\nfuse.rcufs\n"


def test_a_program_builds_against_the_installed_library(prefix, scratch):
    assert compile_and_run(prefix, scratch, PROGRAM) == "40750\n"
    assert "[librcufs.so.0]" in ME.run("readelf", "--dynamic", scratch / "program").stdout


def test_the_example_in_the_docs_builds_and_runs(prefix, scratch, namespace):
    blocks = re.findall(r"^```c\n(.*?)^```", (SOURCE / "docs/library.md").read_text(), re.M | re.S)
    [example] = [block for block in blocks if "int main(" in block]
    assert compile_and_run(prefix, scratch, example)


def test_the_library_exports_its_header_and_nothing_else(prefix):
    [library] = prefix.glob("lib*/**/librcufs.so")
    exported = ME.run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).stdout
    declared = re.findall(r"^(?!typedef)\w.*?\b(rcufs_\w+)\(",
                          (prefix / "include/rcufs.h").read_text(), re.M)
    assert "rcufs_new" in declared
    assert sorted(exported.split()) == sorted(declared)


def test_the_manual_completion_and_licence_are_installed(prefix):
    share = prefix / "share"
    assert "rcufs doctor" in ME.run("man", "--manpath", share / "man", "rcufs").stdout
    assert "complete " in (share / "bash-completion/completions/rcufs").read_text()
    [licence] = [path for path in (share / "doc/rcufs").iterdir()
                 if path.name in ("LICENSE", "copyright")]
    assert licence.read_text() == (SOURCE / "LICENSE").read_text()


def test_the_package_depends_on_what_it_runs(deb):
    depends = ME.run("dpkg-deb", "--field", deb, "Depends").stdout
    assert {"fuse3", "libc6"} <= {entry.split()[0] for entry in depends.split(",")}


def test_the_package_has_the_volume_driver_and_does_not_enable_it(deb):
    [unit] = deb.parent.glob("**/systemd/system/rcufs-volume.service")
    program = re.search(r"^ExecStart=/(\S+)", unit.read_text(), re.M)[1]
    assert "--socket PATH" in ME.run(deb.parent / program, "--help").stdout
    # debhelper enables a unit without this guard, unless it is told not to.
    script = ME.run("dpkg-deb", "--info", deb, "postinst").stdout
    assert "debian-installed 'rcufs-volume.service'" in script and " start " not in script


def test_lintian_accepts_the_package(deb):
    need_programs("lintian")
    ME.run("lintian", "--fail-on", "error,warning", deb)


def broken_links(top):
    links = [(page, target) for page in [top / "README.md", *top.glob("docs/*.md")]
             for target in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())]
    assert len(links) > 10
    return [(page.name, target) for page, target in links if not (page.parent / target).exists()]


def test_every_link_in_the_docs_leads_to_a_file():
    assert broken_links(SOURCE) == []


def test_every_link_in_the_packaged_docs_leads_to_a_file(deb):
    assert broken_links(deb.parent / "usr/share/doc/rcufs") == []


@pytest.mark.parametrize("standard", ["c99", "c11", "c17", "gnu17", "c++11", "c++20"])
def test_the_header_compiles_by_itself_in_strict_c_and_cplusplus(scratch, standard):
    compiler, language = ("c++", "c++") if "++" in standard else ("cc", "c")
    need_programs(compiler)
    ME.run(compiler, f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror", "-c",
           f"-I{SOURCE}/fs/include", "-o", "program.o", "-x", language, "-",
           cwd=scratch, input=PROGRAM)
    assert " U rcufs_new\n" in ME.run("nm", "program.o", cwd=scratch).stdout


def test_pytest_finds_the_packaged_plugin(deb, namespace, scratch):
    usr = deb.parent / "usr"
    (scratch / "source").mkdir()
    (scratch / "test_it.py").write_text(
        "import os\ndef test(fresh_tree):\n"
        "    assert fresh_tree('source').stat().st_dev != os.stat('/tmp').st_dev\n")
    output = USER.run(sys.executable, "-m", "pytest", cwd=scratch, env={
        "PATH": f"{usr}/bin:/usr/bin", "PYTHONPATH": usr / "lib/python3/dist-packages"}).stdout
    version = tomllib.loads((SOURCE / "integrations/pytest/pyproject.toml").read_text())[
        "project"]["version"]
    assert f"rcufs-{version}" in output and "1 passed" in output and "plain copies" not in output
