"""What is particular to the Docker backend. These run whatever --backend is."""

import contextlib
import io
import json
import signal
import socketserver
import tarfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from harness import images
from harness.cli import Session, finish
from harness.dialing import fetch
from harness.node import Node
from harness.waiting import eventually

USER = 4243
QUIET = {"warm_pool.max": 0, "snapshots.interval": "0"}


@pytest.fixture(scope="module")
def docker(engine_of):
    return engine_of("docker")


@pytest.fixture(scope="module")
def shared_node(running_node, docker):
    """Root's, with the native backend beside Docker."""
    with running_node(docker.settings() | QUIET, backend="docker", user=0) as node:
        yield node


@pytest.fixture
def user_node(public_folder, binaries, authority):
    """Starts an ordinary user's node, with no template, on what is at a socket's path."""
    with contextlib.ExitStack() as stack:

        def start(socket):
            folder = public_folder / f"node-of-{socket.name}"
            folder.mkdir()
            config = {"docker.socket": str(socket)}
            node = Node(folder, binaries, "docker", config, authority, user=USER)
            node.start()
            stack.callback(node.close)
            return node

        yield start


def container_of(node):
    (sandbox,) = eventually(
        lambda: found if len(found := node.in_pool("volumes")) == 1 else None, "a single container"
    )
    return next(c for c in node.engine.containers() if c["Labels"]["space.sandbox"] == sandbox)


def await_loss(session):
    eventually(lambda: session.state() == "suspended", "the session to notice")
    return session.inspect()["note"]


@pytest.mark.parametrize("kind", ["docker", "podman"])
def test_an_ordinary_user_needs_only_an_engine(running_node, engine_of, net, kind):
    engine = engine_of(kind)
    images_before = len(engine.images())
    with running_node(engine.settings() | QUIET, backend="docker", user=USER) as node:
        space, api = node.space.as_user(USER), net.web("api.test")
        assert [process.status["Uid"].split()[0] for process in node.own_processes()] == [str(USER)]
        assert not (node.state / "pool.img").exists()
        space("create", "--backend", "native").refused("only Docker")

        assert space.template_names() == {"default"}
        space("key", "ls").text()  # Only an operator may.
        space.set_secret("KEY", "sk-live-Kq93hZt7Wm2Xc8Vb4Np6", "api.test")
        session = space.create("--backend", "auto", "--secret", "KEY")
        assert session.inspect()["backend"] == "docker"
        placeholder = session.sh('echo "$KEY"').text()
        assert fetch(session, "https://api.test/", "GET", {"X-Key": placeholder}).text == "hello"
        assert api.requests[-1]["X-Key"] == "sk-live-Kq93hZt7Wm2Xc8Vb4Np6" != placeholder

        session.write("first")
        first = session.snapshot()
        session.sh("echo second >/file; rm /bin/yes").text()
        assert session.do("diff").text().splitlines() == ["D /bin/yes", "A /file"]
        session.do("export", node.folder / "exported").text()
        assert space.branch(first).read() == "first"
        session.do("rollback", first).text()
        assert session.sh("cat /file; test -e /bin/yes").text() == "first"
        imported = space.import_file(node.folder / "exported")
        assert imported.sh("cat /file; test ! -e /bin/yes").text() == "second"

        session.background("exec sleep 601")
        session.do("snapshot").refused("files only", "--files-only")
        node.restart(signal.SIGKILL)
        assert session.count("sleep 601") == 1

        space("rm", first).text()  # Containers still stand on it.
        node.assert_pool_empties()
        eventually(
            lambda: len(engine.images()) == images_before + 1, "all but the empty image to go"
        )
        assert [path.name for path in (node.state / "docker").glob("d*")] == []


def test_an_engine_that_is_not_there_is_named_with_the_fix(user_node, public_folder):
    socket = public_folder / "absent.sock"
    space = user_node(socket).space
    refusal = space("template", "import", "default", "-", stdin=images.busybox())
    refusal.refused(str(socket), "No such file", "start it", "docker.socket")


@pytest.mark.parametrize(
    ("name", "about", "words"),
    [
        ("old", {"Version": "18.09.1", "ApiVersion": "1.39"}, ["18.09.1", "upgrade to Docker 20"]),
        (
            "new",
            {"Version": "99.0", "ApiVersion": "1.99", "MinAPIVersion": "1.90"},
            ["99.0", "1.90", "upgrade SPACE"],
        ),
        ("other", "hello", ["no Docker engine", "docker.socket"]),
    ],
)
def test_an_engine_that_does_not_fit_is_named_with_the_fix(
    user_node, public_folder, name, about, words
):
    class Version(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(about).encode())

    socket = public_folder / f"{name}.sock"
    with socketserver.UnixStreamServer(str(socket), Version) as server:
        socket.chmod(0o666)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        space = user_node(socket).space
        space("template", "import", "default", "-", stdin=images.busybox()).refused(*words)
        server.shutdown()


def test_an_engine_that_restarts_ends_only_its_own_sandboxes(space, docker):
    session, native = space.create(), space.create("--backend", "native")
    session.write("kept")
    native.background("exec sleep 601")
    client = session.start_ready("echo ready; exec sleep 601")
    docker.stop()
    try:
        finish(client).refused("engine")
        assert "engine" in await_loss(session)
        session.exec("true").refused("cannot reach", str(docker.socket))
    finally:
        docker.start()
    assert session.read() == "kept"
    assert native.count("sleep 601") == 1


@contextlib.contextmanager
def out_of_reach(engine):
    hidden = engine.socket.rename(engine.socket.with_name("hidden"))
    try:
        yield
    finally:
        engine.socket.unlink(missing_ok=True)
        hidden.rename(engine.socket)


def test_a_container_whose_removal_failed_goes_once_the_engine_is_back(node, space, docker):
    session = space.create()
    container = container_of(node)
    with out_of_reach(docker):
        session.remove()
        eventually(lambda: "cannot destroy" in node.log.read_text(), "the removal to fail")
    space.create()
    assert container["Id"] not in [each["Id"] for each in docker.containers()]


def test_a_start_on_another_engine_loses_no_snapshot(node, space, session, docker, engine_of):
    session.write("kept")
    snapshot = session.snapshot()
    session.remove()
    eventually(lambda: not node.in_engine("volumes"), "the container to go")
    with out_of_reach(docker):
        docker.socket.symlink_to(engine_of("podman").socket)
        node.restart(signal.SIGTERM)
        eventually(lambda: "not the one" in node.log.read_text(), "a warning")
        node.stop()
    node.start()
    assert space.branch(snapshot).read() == "kept"


def test_a_container_removed_from_outside_resumes_from_the_last_snapshot(node, session, docker):
    session.write("saved")
    snapshot = session.snapshot()
    session.write("lost")
    docker.remove_container(container_of(node))
    assert "from outside" in await_loss(session)
    woken = session.exec("cat", "/file")
    assert woken.text() == "saved"
    assert f"went back to {snapshot}" in woken.err.decode()


@pytest.mark.trust(7)
def test_a_container_is_confined_as_a_native_sandbox_is(space, session):
    fields = "grep -E '^(Cap|Seccomp:)' /proc/self/status; tail -n +3 /proc/net/dev | cut -d: -f1"
    assert session.sh(fields).text() == space.sh(fields, "--backend", "native").text()
    sys_admin_and_net_admin = 1 << 21 | 1 << 12
    for line in session.sh("grep ^Cap /proc/1/status").text().splitlines():
        assert int(line.split()[1], 16) & sys_admin_and_net_admin == 0
    for script in ["unshare -U true", "mount -t tmpfs none /tmp", "ip link set lo down"]:
        assert b"not permitted" in (err := session.sh(script).err) or b"denied" in err
    assert session.sh("ip link show lo && ls /dev/.space").text().endswith("\nspace-guest")


def test_a_disk_limit_that_the_engine_cannot_enforce_fails_creation(space):
    space("create", "--disk", "16M").refused("cannot limit", "leave the limit out")
    assert space.session_ids() == set()


@pytest.mark.parametrize(("source", "target"), [("native", "docker"), ("docker", "native")])
def test_files_move_between_backends(space, tmp_path, source, target):
    original = space.create("--backend", source)
    original.sh("echo moved >/file; chown 7:8 /file; ln /file /link; rm /bin/yes").text()
    original.do("export", tmp_path / "exported").text()
    branch = space.branch(original.id, "--backend", target)
    imported = space("import", "--backend", target, tmp_path / "exported").text()
    for moved in [branch, Session(space, imported)]:
        assert moved.inspect()["backend"] == target
        shown = moved.sh("cat /link; stat -c '%u:%g %h' /file; test ! -e /bin/yes && touch /new")
        assert shown.text() == "moved\n7:8 2"
        assert moved.do("diff").text() == "A /new"


def deepen(engine, name, count):
    """Gives an image as many more layers as `count` rollbacks would, but in an instant."""
    saved = engine.call("GET", f"/images/{name}/get", parse=io.BytesIO)
    with tarfile.open(fileobj=saved) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    (manifest,) = json.loads(files["manifest.json"])
    config = json.loads(files[manifest["Config"]])
    for number in range(count):
        layer = files[f"{number}.tar"] = images.tar(images.file("depth", b"%d" % number))
        manifest["Layers"].append(f"{number}.tar")
        config["rootfs"]["diff_ids"].append(images.digest(layer))
        config["history"].append({})
    files[manifest["Config"]] = json.dumps(config).encode()
    files["manifest.json"] = json.dumps([manifest]).encode()
    deeper = images.tar(*(images.file(*each) for each in files.items()))
    engine.call("POST", "/images/load", deeper, parse=bytes)


def test_a_long_chain_of_rollbacks_stays_within_the_engines_layers(node, session, docker):
    def image(snapshot):
        return f"{container_of(node)['Image'].partition(':')[0]}:{snapshot}"

    deep = session.snapshot()
    deepen(docker, image(deep), 62)
    session.do("rollback", deep).text()
    session.sh("echo kept >/file; rm /bin/yes").text()
    flat = session.snapshot()
    assert len(docker.call("GET", f"/images/{image(flat)}/json")["RootFS"]["Layers"]) == 1
    assert session.do("diff", deep).text().splitlines() == ["D /bin/yes", "A /file"]
    session.do("rollback", flat).text()
    assert session.sh("cat /file /depth; test ! -e /bin/yes").text() == "kept\n61"
