"""Runs in a sandbox, and makes every kind of file and change that a snapshot could lose."""

import os
import struct
import sys


def write(path, content=b"content", mode=0o644, owner=(0, 0)):
    with open(path, "wb") as file:
        file.write(content)
    os.chown(path, *owner)
    os.chmod(path, mode)


def make_plain_files():
    write("empty", b"")
    write("large", os.urandom(1_500_000))
    write("zeros", bytes(100_000))
    write("/tmp/scratch")
    for mode in [0, 0o400, 0o755, 0o4755, 0o2711]:
        write(f"mode-{mode:o}", mode=mode, owner=(1234, 65535))
    os.mkdir("closed", 0o700)
    write("closed/secret")
    os.chown("closed", 65534, 7)
    os.mkdir("sticky")
    os.chmod("sticky", 0o3777)
    os.mkfifo("fifo", 0o640)


def make_links():
    write("linked")
    for name in ["linked-too", "closed/linked", "/tmp/linked"]:
        os.link("linked", name)
    for name, target in [("near", "linked"), ("far", "/etc"), ("dangling", "../" * 100 + "x")]:
        os.symlink(target, name)
    os.chown("near", 42, 43, follow_symlinks=False)


def make_attributes():
    for name in ["tagged", "capable", "with-acl"]:
        write(name)
    os.setxattr("tagged", "user.binary", bytes(range(256)))
    os.setxattr("tagged", "user.empty", b"")
    os.setxattr("tagged", "user.odd =%", b"value")
    os.setxattr("sticky", "user.on-a-folder", b"yes")
    os.setxattr("capable", "security.capability", struct.pack("<5I", 0x2000001, 1 << 10, 0, 0, 0))
    acl = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 4, -1), (0x10, 4, -1), (0x20, 0, -1)]
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in acl)
    os.setxattr("with-acl", "system.posix_acl_access", packed)


def make_sparse_files():
    for name, offsets in [("all-hole", []), ("islands", [0, 5 << 20, (16 << 20) - 6])]:
        with open(name, "wb") as file:
            file.truncate(16 << 20)
            for offset in offsets:
                file.seek(offset)
                file.write(b"island")


def make_odd_names():
    for name in [b" ", b"-rf", b"new\nline", b"\xff\xfe", "é😀".encode(), b'\\"*', b"n" * 255]:
        write(name, name)
    deep = "/".join(["d" * 100] * 20)
    os.makedirs(deep)
    write(f"{deep}/bottom")


def change_the_template():
    os.chdir("/stock")
    os.remove("deleted")
    os.rename("renamed", "/made/arrived")
    write("rewritten", b"STOCK")
    os.chmod("chmodded", 0o600)
    os.chown("chowned", 5, 6)
    os.removexattr("untagged", "user.stock")
    os.link("relinked", "relinked-too")
    for folder in ["deleted-folder", "emptied-folder", "folder-to-file"]:
        os.remove(f"{folder}/inner/file")
        os.rmdir(f"{folder}/inner")
        os.rmdir(folder)
    os.mkdir("emptied-folder")
    write("emptied-folder/fresh")
    write("folder-to-file")
    os.remove("file-to-folder")
    os.mkdir("file-to-folder")
    os.remove("file-to-link")
    os.symlink("kept", "file-to-link")
    for names in [("renamed-folder", "new-name"), ("moved-folder", "/made/moved")]:
        if sys.argv[1:] == ["docker"]:  # Its overlays cannot rename a template's folder.
            assert os.spawnl(os.P_WAIT, "/bin/mv", "mv", *names) == 0
        else:
            os.rename(*names)
    write("/made/moved/inner/added")


def set_times():
    os.chdir("/made")
    times = {"empty": 0, "large": 1, "near": 10**18 + 1, "closed": 2**33 * 10**9 + 999_999_999}
    for name, time in {**times, "zeros": -1_500_000_000}.items():
        os.utime(name, ns=(time, time), follow_symlinks=False)


os.mkdir("/made")
os.chdir("/made")
make_plain_files()
make_links()
make_attributes()
make_sparse_files()
make_odd_names()
change_the_template()
set_times()
