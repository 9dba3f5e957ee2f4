"""The Python client's copies, and what it does with a hostile archive."""

import os
import stat
import tarfile

import pytest

import space_client as space
from harness import git
from harness.images import file, folder, hardlink, symlink, tar
from harness.jsonrpc import McpServer
from space_client._archive_reader import ArchiveReader
from space_client._unpacking import unpack

TOP = folder(".")


@pytest.fixture
def box(node):
    with space.Client(f"unix:{node.socket}") as client:
        yield client.create()


def described(top):
    def describe(path):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        target = path.readlink() if path.is_symlink() else None
        links = 0 if path.is_dir() else status.st_nlink
        return status.st_mode, links, int(status.st_mtime), content, target

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def receive(destination, archive, force=False):
    blocks = (archive[start : start + 700] for start in range(0, len(archive), 700))
    unpack(ArchiveReader(blocks), "/src", str(destination), force)


def test_a_tree_comes_back_as_it_went(box, tmp_path):
    source = tmp_path / "source"
    (source / "locked" / ("long" * 60)).mkdir(parents=True)
    (source / "locked").chmod(0o500)
    for name in ["é", os.fsdecode(b"\xff\n"), "empty", "a.log"]:
        (source / name).write_bytes(os.urandom(0 if name == "empty" else 1_500_001))
    (source / "é").chmod(0o751)
    (source / "same").hardlink_to(source / "é")
    (source / "link").symlink_to("/nowhere")
    os.mkfifo(source / "fifo")
    box.upload(source, "/deep/down", leave_out="*.log")
    (source / "a.log").unlink()
    for _ in range(2):
        box.download("/deep/down", tmp_path / "new/copy")
        assert described(tmp_path / "new/copy") == described(source)


def test_every_client_leaves_out_the_same_secrets(node, box, tmp_path, caplog):
    key = "\n-----BEGIN RSA PRIVATE KEY-----\n"
    account = f'{{"private_key": "{key}"}}'
    secrets = {".env": "", "sub/A.ENV": "", ".env.local": "", "id_rsa": "", "sub/a.key": ""}
    secrets |= {"deploy": key, "a.pem": f"Bag Attributes{key}", "account.json": account}
    secrets |= {".netrc": "", "sub/.npmrc": "_authToken=1"}
    secrets |= dict.fromkeys([".envrc", ".dev.vars", "a.tfvars", "a.tfstate", ".kube/config"], "")
    secrets |= {".docker/config.json": "", ".git/modules/a/config": "url = https://ci:token@a.test"}
    secrets |= {"a.git/config": f"url = HTTP://{'t' * 20}@a.test/a"}
    secrets |= {".git/config.worktree": "[http]\nextraHeader = Authorization: token"}
    others = {".env.example": "", "manual": f"Such as{key}", "public.pem": "", ".git/a.env": ""}
    others |= {".npmrc": "fund=false", ".dev.vars.example": ""}
    others |= {".git/modules/b/config": "url = https://ada@a.test:8443/a:b@c\nurl = git@a.test:a"}
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    (source / "sub/tracked.env").touch()
    git.commit_all(source)
    for name, text in (secrets | others).items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    listing = "cd /src; find . -type f | cut -c3- | sort"

    box.upload(source, "/src")
    sent = box.run(listing).text
    assert set(sent.split()) >= {"sub/tracked.env", *others}
    assert not set(sent.split()) & secrets.keys()
    assert caplog.text.count("that git does not track") == len(secrets)
    copy = ["--copy", f"{source}:/src"]
    assert node.space("run", *copy, "--", "sh", "-c", listing).out.decode() == sent
    assert McpServer(node.space, *copy).text("run", command=listing) == sent

    box.upload(source / ".env", "/src/named")
    box.upload(source, "/src", with_secrets=True)
    assert set(box.run(listing).text.split()) == {*sent.split(), *secrets, "named"}


def test_single_files(box, tmp_path):
    box.write_file("/new/tool", "#!/bin/sh\necho ran", mode=0o755)
    assert box.run(["/new/tool"]).text == "ran\n"
    box.run("chmod u+s /new/tool; echo a >/holes; truncate -s 1M /holes; echo b >>/holes")
    box.run("truncate -s 3M /holes")
    holes = b"a\n".ljust(1 << 20, b"\0") + b"b\n".ljust(2 << 20, b"\0")
    assert box.read_file("/holes") == holes
    box.download("/holes", tmp_path)
    assert (tmp_path / "holes").read_bytes() == holes
    box.download("/new/tool", f"{tmp_path}/made/")
    assert stat.S_IMODE((tmp_path / "made/tool").stat().st_mode) == 0o755

    for kind, words, attempt in [
        (space.InvalidError, "No such file", lambda: box.read_file("/nowhere")),
        (space.InvalidError, "is a folder", lambda: box.read_file("/etc")),
        (space.LimitError, "max_size", lambda: box.read_file("/holes", max_size=10)),
        (space.InvalidError, "in the sandbox", lambda: box.write_file("/etc", "x" * (4 << 20))),
        (space.InvalidError, "names no file", lambda: box.write_file("/etc/", "")),
        (FileNotFoundError, "nowhere", lambda: box.upload(tmp_path / "nowhere", "/x")),
    ]:
        with pytest.raises(kind, match=words):
            attempt()


def device():
    entry, content = file("null")
    entry.type = tarfile.CHRTYPE
    return entry, content


HOSTILE = {
    "dots": lambda canary: tar(TOP, file("../../outside/canary", b"x")),
    "absolute": lambda canary: tar(TOP, file(str(canary), b"x")),
    "through a link": lambda canary: tar(TOP, symlink("a", canary.parent), file("a/canary", b"x")),
    "over a link": lambda canary: tar(TOP, symlink("a", canary), file("a", b"x")),
    "folder over a link": lambda canary: tar(TOP, symlink("a", canary.parent), folder("a")),
    "hard link": lambda canary: tar(TOP, hardlink("a", canary)),
    "linked hard link": lambda c: tar(TOP, symlink("a", c.parent), hardlink("b", "a/canary")),
    "planted folder": lambda canary: tar(TOP, folder("planted"), file("planted/canary", b"x")),
    "top is a link": lambda canary: tar(symlink(".", canary.parent), file("canary", b"x")),
    "device": lambda canary: tar(TOP, device()),
    "cut short": lambda canary: tar(TOP, file("a", b"x" * 5000))[:3000],
    "no end": lambda canary: tar(TOP, file("a"))[:1024],
    "bad header": lambda canary: tar(TOP, file("a"))[:1024] + b"x" * 2048,
    "huge header": lambda canary: tar(TOP, file("a", pax_headers={"comment": "x" * 100_000})),
    "absurd time": lambda canary: tar(TOP, file("a", pax_headers={"mtime": "1e99"})),
}


@pytest.mark.trust(4)
@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_archive_changes_nothing(case, canary, tmp_path):
    destination = tmp_path / "destination"
    destination.mkdir()
    (destination / "planted").symlink_to(canary.parent)
    with pytest.raises((space.ProtocolError, space.ExistsError)):
        receive(destination, HOSTILE[case](canary))
    assert os.listdir(destination) == ["planted"]


@pytest.mark.trust(4)
def test_links_in_the_destination_are_not_followed(canary, tmp_path):
    (tmp_path / "link").symlink_to(canary)
    with pytest.raises(space.DeniedError, match="symbolic link"):
        receive(tmp_path / "link", tar(file(".", b"x")))
    receive(tmp_path, tar(TOP, file("link", b"x")))
    assert not (tmp_path / "link").is_symlink()


@pytest.mark.trust(4)
@pytest.mark.parametrize(
    "entries",
    [
        [folder(".git"), file(".git/config", b"[core]\nfsmonitor = x")],
        [folder(".git"), folder(".git/hooks"), file(".git/hooks/post-commit")],
        [folder(".git"), symlink(".git/index", "/nowhere")],
        [folder("sub"), file("sub/.GIT", b"gitdir: ..")],
        [folder("b"), file("b/HEAD"), folder("b/objects"), folder("b/refs"), file("b/config")],
        [folder("idle"), file("idle/HEAD"), folder("idle/objects"), folder("idle/refs")],
        [file(".gitconfig")],
        [folder("own-hooks"), file("own-hooks/pre-commit")],
        [file("included")],
    ],
    ids=lambda entries: entries[-1][0].name,
)
def test_what_git_would_run_needs_force(entries, tmp_path):
    git.git(tmp_path, "init", "--quiet")
    git.git(tmp_path, "config", "core.hooksPath", "own-hooks")
    git.git(tmp_path, "config", "include.path", "../included")
    receive(tmp_path, tar(TOP, folder("idle"), file("idle/config")))
    before = described(tmp_path)
    with pytest.raises(space.DeniedError, match="force"):
        receive(tmp_path, tar(TOP, file("harmless"), *entries))
    assert described(tmp_path) == before
    receive(tmp_path, tar(TOP, *entries), force=True)
    assert os.path.lexists(tmp_path / entries[-1][0].name)


def test_commits_come_back_without_force(rootfs, box, tmp_path):
    (tmp_path / "a").write_text("1")
    git.commit_all(tmp_path)
    box.upload(tmp_path, "/src")
    box.run("echo 2 >a; git commit -qam Second", workdir="/src", env=git.ENVIRONMENT, check=True)
    box.download("/src", tmp_path)
    assert git.git(tmp_path, "log", "-1", "--format=%s") == "Second"
