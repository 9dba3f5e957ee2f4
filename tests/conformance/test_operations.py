"""What an operator sees: metrics, logs, doctor and help."""

import json
import shutil
import subprocess

import pytest

from harness.waiting import eventually

COMMANDS = [
    "run",
    "create",
    "exec",
    "shell",
    "ps",
    "logs",
    "attach",
    "kill",
    "cp",
    "ls",
    "inspect",
    "rm",
    "template",
    "doctor",
]


def test_metrics_pass_promtool(node, session):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool on PATH")
    session.sh("sleep 601", "--timeout", "10ms")
    page = node.metrics_text()
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=page, text=True, capture_output=True, check=False
    )
    assert (check.returncode, check.stderr) == (0, "")
    assert "# TYPE space_operation_duration_seconds histogram" in page


def test_metrics_count_what_happens(start_node):
    node = start_node()
    session = node.space.create()
    session.sh("sleep 601", "--timeout", "10ms")
    node.space("kill", session.id, session.background("sleep 601")).text()
    node.space.admin("stop", str(node.actors("session")[0]["id"])).text()

    def expect(value, name, **labels):
        eventually(lambda: node.metric(name, **labels) == value, f"{name} {labels} to be {value}")

    expect(1, "space_sandboxes", state="running")
    expect(1, "space_kills_total", reason="timeout")
    expect(1, "space_kills_total", reason="user")
    expect(1, "space_actor_restarts_total", kind="session")
    expect(1, "space_pool_claims_total")
    assert node.metric("space_operation_duration_seconds_count") >= 4
    for name in ["space_memory_bytes", "space_cpu_seconds_total", "space_storage_bytes"]:
        eventually(lambda name=name: node.metric(name) > 0, name)
    session.remove()
    expect(0, "space_sandboxes", state="running")


def test_the_log_is_json_lines_without_commands_secrets(start_node):
    node = start_node({"log.level": "debug"})
    node.space.sh("true", "-e", "TOKEN=hunter2").text()
    log = node.log.read_text()
    assert log
    assert all("level" in json.loads(line) for line in log.splitlines())
    assert "hunter2" not in log


@pytest.mark.smoke
def test_doctor_passes_on_a_working_node(space):
    report = space("doctor").text().lower()
    for subject in ["cgroup", "template"]:
        assert subject in report


def test_doctor_says_how_to_get_a_default_template(start_node):
    space = start_node().space
    space("template", "rm", "default").text()
    assert b"template import" in space("doctor").out


def test_doctor_says_how_to_start_the_daemon(space, tmp_path):
    result = space("doctor", env={"SPACE_ADDR": f"unix:{tmp_path}/absent"})
    assert result.status != 0
    assert b"spaced" in result.out + result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(space, command):
    assert command in space("--help").text()
    assert f"space {command}" in space(command, "--help").text()
