"""Options and fixtures. docs/testing.md describes them."""

import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import engine, images, machines, sanitizers, wire
from harness.authority import Authority
from harness.disk import Disk
from harness.network import Internet, Network
from harness.node import Node
from harness.terminal import Terminal

BINARIES = ["space", "spaced", "space-admin", "space-guest", "space-machine", "space-files"]
NODES = pytest.StashKey[list]()


def pytest_addoption(parser):
    built = Path(__file__).resolve().parents[2] / "build/bin"
    parser.addoption("--bin", type=Path, default=built, help="the folder of the binaries")
    parser.addoption("--backend", default="native", help="the backend of every session")
    parser.addoption("--engine", default="docker", choices=engine.PROGRAMS, help="for that backend")
    parser.addoption("--user", type=int, default=0, help="start spaced as this uid: Docker only")
    parser.addoption("--rootfs", type=Path, help="a tarball from `make-template default`")
    parser.addoption("--dev-rootfs", type=Path, help="a tarball from this folder's recipe")
    parser.addoption("--browser-rootfs", type=Path, help="a tarball from `make-template browser`")
    parser.addoption("--agent", type=Path, help="an npm prefix with Claude Code in it")
    parser.addoption("--guest-kernel", type=Path, help="an unpacked kernel for the microVMs")
    parser.addoption("--kvm", action="store_true", help="/dev/kvm works, so do not emulate")
    parser.addoption("--criu", type=Path, help="a CRIU that works on this kernel")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "start_node" in item.fixturenames:
            item.add_marker("own_node")


def pytest_runtest_setup(item):
    if os.geteuid() != 0:
        pytest.skip("spaced needs root")
    options = item.config.option
    if item.get_closest_marker("native") and options.backend != "native":
        pytest.skip("needs --backend native")
    for marker in item.iter_markers("only_on"):
        if options.backend not in marker.args:
            pytest.skip(f"needs --backend {' or '.join(marker.args)}")
    for marker in item.iter_markers("not_on"):
        if options.backend in marker.args:
            pytest.skip(f"{options.backend}: {marker.kwargs['reason']}")
    if item.get_closest_marker("processes"):
        if options.backend == "docker":
            pytest.skip("docker: its snapshots hold files only")
        if options.backend == "native" and not options.criu:
            pytest.skip("needs --criu")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and report.when == "call":
        for node in item.stash.get(NODES, []):
            report.sections.append((str(node.log), node.log.read_text(errors="replace")[-3000:]))


@pytest.fixture(autouse=True)
def no_sanitizer_reports():
    """Ties a report to the test during which it was made."""
    earlier = len(sanitizers.reports())
    yield
    if new := sanitizers.reports()[earlier:]:
        pytest.fail(new[:8000].decode(errors="replace"), pytrace=False)


@pytest.fixture(scope="session")
def public_folder():
    """Unlike pytest's own folders, the test's other users can enter it."""
    with tempfile.TemporaryDirectory(prefix="conformance-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def binaries(public_folder, pytestconfig):
    """Copies, so that no test can harm the build and no build can disturb a test."""
    folder = public_folder / "bin"
    folder.mkdir()
    for name in BINARIES:
        shutil.copy(pytestconfig.option.bin / name, folder)
    return folder


@pytest.fixture(scope="session")
def authority(public_folder):
    """Every node trusts it, and no other."""
    return Authority(public_folder)


@pytest.fixture(scope="session")
def guest_image(public_folder, binaries, pytestconfig):
    kernel = pytestconfig.option.guest_kernel or pytest.skip("needs --guest-kernel")
    return machines.make_image(binaries, kernel, public_folder / "guest-image")


@pytest.fixture(scope="session")
def engine_of(public_folder):
    """Starts "docker" or "podman" on first use."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def started(kind):
            if not Disk.is_private():
                pytest.skip("needs the namespaces of tests/isolated")
            if not engine.PROGRAMS[kind].exists():
                pytest.skip(f"needs {engine.PROGRAMS[kind]}")
            return stack.enter_context(contextlib.closing(engine.Engine(kind, public_folder)))

        yield started


@pytest.fixture(scope="session")
def settings_for(request, engine_of, pytestconfig):
    """The config that a node needs for a backend. It uses nothing that the host has installed."""
    options = pytestconfig.option

    def settings(backend):
        if backend in machines.NAMES:
            return machines.settings(backend, request.getfixturevalue("guest_image"), options)
        if backend == "docker":
            return engine_of(options.engine).settings()
        return {"native.criu": str(options.criu or "/nowhere")}

    return settings


@pytest.fixture(scope="session")
def running_node(public_folder, binaries, authority, settings_for, pytestconfig):
    @contextlib.contextmanager
    def run(config, rootfs=None, disk=None, backend=None, user=None):
        backend = backend or pytestconfig.option.backend
        user = pytestconfig.option.user if user is None else user
        config = {"microvm.image": "/nowhere"} | settings_for(backend) | config
        folder = Path(tempfile.mkdtemp(prefix="node-", dir=public_folder))
        folder.chmod(0o755)
        node = Node(folder, binaries, backend, config, authority, disk, user)
        node.has_python = bool(rootfs)
        node.start()
        try:
            source, stdin = (rootfs.resolve(), b"") if rootfs else ("-", images.busybox())
            node.space("template", "import", "default", source, stdin=stdin).text()
            yield node
        finally:
            node.close()

    return run


@pytest.fixture(scope="session")
def shared_node(running_node, pytestconfig):
    with running_node({}, pytestconfig.option.rootfs) as node:
        yield node


@pytest.fixture
def node(shared_node, request):
    """The node that most tests share. Its default template is --rootfs, or else BusyBox."""
    yield from _lend(shared_node, request)


@pytest.fixture(scope="session")
def dev_node(running_node, pytestconfig):
    tarball = pytestconfig.option.dev_rootfs or pytest.skip("needs --dev-rootfs")
    with running_node({}, tarball) as node:
        yield node


@pytest.fixture
def dev(dev_node, request):
    """The command line of a node whose default template is `dev`, with Java and psql."""
    for node in _lend(dev_node, request):
        yield node.space


@pytest.fixture(scope="session")
def browser_node(running_node, pytestconfig):
    tarball = pytestconfig.option.browser_rootfs or pytest.skip("needs --browser-rootfs")
    with running_node({}) as node:
        importing = node.space.start("template", "import", "browser", tarball.resolve())
        _, complaint = importing.communicate()  # A gigabyte may outlast the usual patience.
        assert importing.returncode == 0, complaint
        yield node


@pytest.fixture
def browser(browser_node, request):
    """A node that has the template `browser` too."""
    yield from _lend(browser_node, request, kept={"default", "browser"})


def _lend(shared_node, request, kept=("default",)):
    request.node.stash.setdefault(NODES, []).append(shared_node)
    yield shared_node
    survived = shared_node.is_running()
    if not survived:
        shared_node.start()
    shared_node.remove_sessions()
    shared_node.remove_secrets()
    for name in shared_node.space.template_names() - set(kept):
        shared_node.space("template", "rm", name).text()
    assert survived, "spaced died"


@pytest.fixture
def start_node(running_node, request):
    """Starts a node for this test alone, with a config and a BusyBox template."""
    with contextlib.ExitStack() as stack:

        def start(config=None, disk=None, rootfs=None):
            node = stack.enter_context(running_node(config or {}, rootfs, disk))
            request.node.stash.setdefault(NODES, []).append(node)
            return node

        yield start


@pytest.fixture
def disk(public_folder, pytestconfig):
    """A small filesystem for a node's state. Ask for it before `start_node`, which it outlasts."""
    if pytestconfig.option.backend == "docker":
        pytest.skip("docker: the files are on the engine's disk")
    if not Disk.is_private():
        pytest.skip("needs the mount namespace of tests/isolated")
    gibibytes = 3 if pytestconfig.option.backend in machines.NAMES else 1  # For saved memory too.
    with contextlib.closing(Disk(public_folder, gibibytes)) as made:
        yield made


@pytest.fixture
def space(node):
    return node.space


@pytest.fixture
def session(space):
    return space.create()


@pytest.fixture(scope="session")
def rootfs(pytestconfig):
    return pytestconfig.option.rootfs or pytest.skip("needs --rootfs")


@pytest.fixture
def debian(rootfs, space):
    """A session that has Python, git and sudo."""
    return space.create()


@pytest.fixture(scope="session")
def internet(public_folder):
    if not Disk.is_private():
        pytest.skip("needs the namespaces of tests/isolated")
    with contextlib.closing(Internet(public_folder)) as made:
        yield made


@pytest.fixture
def net(internet, authority, public_folder):
    with contextlib.closing(Network(internet, authority, public_folder)) as made:
        yield made


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as opened:
        yield opened


@pytest.fixture(scope="session")
def pb(tmp_path_factory):
    return wire.compile_schema(tmp_path_factory.mktemp("schema"))


@pytest.fixture
def connect(node, pb):
    """Opens a raw connection to the shared node, and sends a hello or the given bytes."""
    with contextlib.ExitStack() as stack:

        def opened(first_bytes=None):
            connection = wire.Connection(node.socket, pb, first_bytes or wire.hello())
            return stack.enter_context(contextlib.closing(connection))

        yield opened


@pytest.fixture
def canary(tmp_path):
    """A host file, alone in its folder, that must be as it was when the test ends."""
    path = tmp_path / "outside" / "canary"
    images.write_folder(path.parent, {path.name: b"untouched"})
    before = path.stat()
    yield path
    after = path.stat()
    assert path.read_bytes() == b"untouched"
    assert after.st_ctime_ns == before.st_ctime_ns
    assert list(path.parent.iterdir()) == [path]
