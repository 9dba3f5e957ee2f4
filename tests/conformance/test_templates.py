"""Each source of a template, and sources that are wrong."""

import random
import subprocess

import pytest

from harness import images
from harness.images import busybox, file, folder, hardlink, symlink, tar

DEFAULTS = {"Env": ["FROM=image", "PATH=/bin"], "User": "nobody", "WorkingDir": "/app"}


def import_bytes(space, name, content):
    return space("template", "import", name, "-", stdin=content)


def digest_of(space, name):
    return next(t["digest"] for t in space.json("template", "ls") if t["name"] == name)


def two_layers():
    lower = busybox(*map(file, ["app/gone", "app/kept", "app/opaque/old"]))
    return [lower, tar(*map(file, ["app/.wh.gone", "app/opaque/new", "app/opaque/.wh..wh..opq"]))]


@pytest.mark.parametrize("compressor", ["cat", "gzip", "zstd", "xz -0"])
def test_a_tarball_keeps_owners_and_modes(space, tmp_path, compressor):
    content = busybox(file("owned", b"", 0o4750, uid=1234, gid=5678))
    (tmp_path / "rootfs").write_bytes(subprocess.check_output(compressor.split(), input=content))
    space("template", "import", "small", tmp_path / "rootfs").text()
    assert space.sh("stat -c '%u %g %a' /owned", "--template", "small").text() == "1234 5678 4750"


def test_a_folder_is_copied_and_not_shared(space, tmp_path):
    subprocess.run(["tar", "-xC", tmp_path], input=busybox(file("note", b"then")), check=True)
    space("template", "import", "small", tmp_path).text()
    (tmp_path / "note").write_text("now")
    assert space.sh("cat /note", "--template", "small").text() == "then"


@pytest.mark.parametrize(
    ("make", "write"),
    [
        (images.oci_layout, images.write_folder),
        (images.oci_layout, images.write_archive),
        (images.docker_save, images.write_archive),
    ],
)
def test_an_image_brings_its_layers_and_defaults(space, tmp_path, make, write):
    write(tmp_path / "image", make(two_layers(), DEFAULTS))
    space("template", "import", "image", tmp_path / "image").text()
    found = space.sh("echo $FROM $(id -un) $PWD; find . -type f | sort", "--template", "image")
    assert found.text().splitlines() == ["image nobody /app", "./kept", "./opaque/new"]


def test_the_digest_names_the_content(space):
    for name, note in [("one", b"a"), ("same", b"a"), ("other", b"b")]:
        import_bytes(space, name, busybox(file("note", note))).text()
    assert digest_of(space, "one") == digest_of(space, "same") != digest_of(space, "other")
    space("template", "rm", "one").text()
    assert space.sh("cat /note", "--template", digest_of(space, "same")).text() == "a"


def test_importing_over_a_name_changes_only_new_sessions(space):
    import_bytes(space, "small", busybox(file("note", b"old"))).text()
    session = space.create("--template", "small")
    import_bytes(space, "small", busybox(file("note", b"new"))).text()
    assert space.sh("cat /note", "--template", "small").text() == "new"
    assert session.exec("cat", "/note").text() == "old"


def test_removing_a_template_spares_the_sessions_that_use_it(space):
    import_bytes(space, "small", busybox()).text()
    session = space.create("--template", "small")
    space("template", "rm", "small").text()
    space("create", "--template", "small").refused("small")
    assert session.exec("cat", "/bin/busybox").out == images.BUSYBOX.read_bytes()


@pytest.mark.parametrize(
    "make",
    [lambda: b"", lambda: random.Random(4).randbytes(5000), lambda: busybox()[:100_000]],
    ids=["empty", "noise", "truncated"],
)
def test_a_malformed_archive_leaves_no_template(space, make):
    result = import_bytes(space, "broken", make())
    result.refused()
    assert any(word in result.err for word in [b"tar", b"archive", b"empty", b"layer"])
    assert space.template_names() == {"default"}


@pytest.mark.trust(13)
def test_a_layer_that_is_not_what_its_digest_says_is_refused(space, tmp_path):
    files = images.docker_save([busybox(file("note", b"the honest note"))], {})
    forged = {name: data.replace(b"the honest", b"the forged") for name, data in files.items()}
    images.write_archive(tmp_path / "image", forged)
    space("template", "import", "forged", tmp_path / "image").refused("sha256")
    assert space.template_names() == {"default"}


@pytest.mark.trust(13)
@pytest.mark.parametrize(
    "entries",
    [
        lambda path: [file("../" * 12 + str(path), b"changed")],
        lambda path: [symlink("link", path.parent), file("link/canary", b"changed")],
        lambda path: [hardlink("link", path), file("link", b"changed")],
    ],
    ids=["dots", "symlink", "hardlink"],
)
def test_an_archive_writes_nothing_outside_its_template(space, canary, entries):
    assert import_bytes(space, "escaping", busybox(*entries(canary))).status in (0, 125)
    assert canary.read_text() == "untouched"


@pytest.mark.trust(13)
def test_expansion_is_capped(start_node):
    space = start_node({"limits.template_size": "16M"}).space

    def zeros(mebibytes):
        return subprocess.check_output(
            ["zstd"], input=busybox(file("zeros", bytes(mebibytes << 20)))
        )

    import_bytes(space, "over", zeros(32)).refused("limit")
    import_bytes(space, "under", zeros(8)).text()
    assert space.template_names() == {"default", "under"}


@pytest.mark.trust(5)
@pytest.mark.parametrize("name", ["dev/null", "dev/console", "dev/ptmx", "etc/hosts"])
def test_a_link_in_place_of_a_device_leads_nowhere(space, canary, name):
    import_bytes(space, "links", busybox(folder("dev"), symlink(name, canary))).text()
    script = "echo changed >/dev/null && echo >>/etc/hosts && test -c /dev/null"
    assert space.sh(script, "--template", "links", "-t").status == 0


@pytest.mark.trust(5)
@pytest.mark.parametrize("name", ["dev", "proc", "sys"])
def test_a_link_in_place_of_a_mount_target_leads_nowhere(space, canary, name):
    import_bytes(space, "links", busybox(symlink(name, canary.parent))).text()
    script = f"test ! -L /{name} -a ! -e /{name}/canary -a -e /proc/self -a -c /dev/null"
    assert space.sh(script, "--template", "links").status == 0
