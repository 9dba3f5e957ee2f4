"""Every run starts from the same bytes and the same environment."""

import os
import resource

import pytest

SELF_PORTRAIT = "env | sort; id; pwd; umask; hostname; ulimit -a; ls -A / /tmp /dev/shm; nice"


def environment(result):
    return dict(line.split("=", 1) for line in result.text().splitlines())


def test_the_default_environment_is_small_and_fixed(space):
    found = environment(space("run", "--", "env", env={"FROM_THE_CLIENT": "1", "TERM": "xterm"}))
    assert "/usr/bin" in found.pop("PATH").split(":")
    trust = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "HTTPLIB2_CA_CERTS"]
    assert {found.pop(name) for name in trust} == {"/etc/space/ca-bundle.pem"}
    assert found.pop("NODE_EXTRA_CA_CERTS") == found.pop("DENO_CERT") == "/etc/space/ca.pem"
    assert found == {"HOME": "/root", "USER": "root", "LOGNAME": "root", "LANG": "C.UTF-8"}


def test_neither_an_earlier_run_nor_the_client_changes_a_run(debian):
    def odd_client():
        os.umask(0o077)
        os.nice(3)
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    first = debian.space.sh(SELF_PORTRAIT).text()
    debian.space.sh("touch /new /tmp/new /dev/shm/new; rm /etc/passwd").text()
    assert debian.space.sh(SELF_PORTRAIT, cwd="/usr", preexec_fn=odd_client).text() == first


@pytest.mark.smoke
def test_a_session_keeps_its_files_from_everyone_else(space, session):
    session.sh("echo mine >/tmp/file; rm /etc/group; mv /root /moved").text()
    assert session.sh("cat /tmp/file; test ! -e /etc/group -a -d /moved").text() == "mine"
    assert space.sh("test ! -e /tmp/file -a -e /etc/group -a -d /root").status == 0


def test_a_commands_settings_override_the_sessions(space):
    session = space.create("-e", "A=session", "-e", "B=b=b", "-w", "/made/here", "-u", "nobody")
    script = 'echo "$A $B $PWD $(id -un)"'
    assert session.sh(script).text() == "session b=b /made/here nobody"
    assert session.sh(script, "-e", "A=", "-w", "..", "-u", "0").text() == " b=b /made root"


def test_a_program_is_looked_up_in_the_commands_own_path(session):
    session.sh(r"printf '#!/bin/sh\necho found' >/tmp/mine; chmod +x /tmp/mine").text()
    assert session.exec("mine", options=["-e", "PATH=/tmp"]).text() == "found"
    assert session.exec("mine").status == 127


@pytest.mark.parametrize(
    ("user", "ids"),
    [("nobody", "65534 65534"), ("nobody:root", "65534 0"), ("1234:5678", "1234 5678")],
)
def test_a_command_runs_as_the_user_that_it_names(session, user, ids):
    script = "touch /tmp/file; echo $(id -u) $(id -g); stat -c '%u %g' /tmp/file"
    assert session.sh(script, "-u", user).text().splitlines() == [ids, ids]


def test_a_user_is_not_root(session):
    assert session.sh("echo >>/etc/passwd", "-u", "nobody").status != 0
    assert session.sh("echo >>/etc/passwd").status == 0


@pytest.mark.parametrize(("option", "value"), [("-u", "no-such-user"), ("-w", "/no/such/folder")])
def test_a_wrong_user_or_workdir_is_named(session, option, value):
    session.sh("true", option, value).refused(value)


def test_a_new_user_has_a_home_and_groups_and_can_sudo(debian):
    debian.sh(
        "useradd -m -G sudo ada && echo '%sudo ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers"
    ).text()
    result = debian.sh("echo $HOME; id -Gn; sudo id -u", "-u", "ada")
    assert (result.text().splitlines(), result.err) == (["/home/ada", "ada sudo", "0"], b"")


def test_a_setuid_program_works(debian):
    debian.sh("cp /usr/bin/id /tmp/id && chmod u+s /tmp/id").text()
    assert debian.exec("/tmp/id", "-u", options=["-u", "nobody"]).text() == "0"


def test_loopback_shared_memory_and_new_terminals_work(debian):
    program = """
import multiprocessing, os, socket
with socket.create_server(("", 80)), multiprocessing.Pool(2) as pool:
    for name in ["localhost", socket.gethostname()]:
        socket.create_connection((name, 80)).close()
    print(pool.map(abs, [-1, -2]), os.isatty(os.openpty()[1]))
"""
    assert debian.exec("python3", "-c", program).text() == "[1, 2] True"


def test_git_and_dpkg_work(debian):
    script = """
        set -e
        mkdir -p /tmp/p/DEBIAN /tmp/p/opt && cd /tmp/p && echo packed >opt/file
        printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: m\\nDescription: d\\n' \\
            >DEBIAN/control
        dpkg-deb -b . /tmp/p.deb >&2 && dpkg -i /tmp/p.deb >&2
        git init -q && git add . && git -c user.name=n -c user.email=e commit -qm m
        git clone -q . /tmp/clone && git -C /tmp/clone gc -q && git -C /tmp/clone fsck
        cat /opt/file /tmp/clone/opt/file
    """
    assert debian.sh(script).text() == "packed\npacked"


def test_different_files_never_share_an_inode_number(debian):
    program = """
import os
for number in range(5000):
    open(f"/etc/new-{number}", "w").close()
paths = [os.path.join(top, name) for root in ["/etc", "/usr"] for top, _, names in os.walk(root)
         for name in names]
ids = [(s.st_dev, s.st_ino) for s in map(os.lstat, paths) if s.st_nlink == 1]
print(len(ids) - len(set(ids)))
"""
    assert debian.exec("python3", "-c", program).text() == "0"
