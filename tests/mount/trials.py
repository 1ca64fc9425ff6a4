"""Running crashtest and faulttest on shell scripts."""

import json

from harness import ME

WHOLE = "grep -qx -e old -e new f"
KEPT = WHOLE + ' && { ! grep -q saved "$RCUFS_OUTPUT" || grep -qx new f; }'
CARELESS = "echo new > t; mv t f; echo saved"
CAREFUL = "echo new > t; sync t; mv t f; sync .; echo saved"


def inside_d(script):
    return f'mkdir -p "$RCUFS_DIR/d" && cd "$RCUFS_DIR/d" || exit; {script}'


def run(rcufs, verb, command, check=None, *flags, setup="echo old > f", user=ME):
    """The three scripts run in the mount's directory d."""
    return user.run(rcufs, verb, *flags, "--setup", inside_d(setup),
                    *(["--check", inside_d(check)] if check else []), "--", "sh", "-c",
                    inside_d(command), check=False, env={"RCUFS": rcufs})


def losses(result):
    assert result.returncode == 1, result.stdout + result.stderr
    return [line.strip() for line in result.stdout.partition("crash loses:\n")[2].splitlines()]


def findings(result):
    """Those of a report in JSON."""
    report = json.loads(result.stdout)
    assert report["status"] == result.returncode in (0, 1), result.stderr
    assert any(not each["ignored"] for each in report["findings"]) == (result.returncode == 1)
    return report["findings"]


def causes(result):
    return [(each["cause"], *each["paths"]) for each in findings(result)]
