"""Runs in a sandbox, and prints all that is stored about each of its files, as a Python literal."""

import os
import stat
import zlib

NOT_STORED = {b"/dev", b"/proc", b"/sys", b"/etc/machine-id"}
first_names = {}


def describe(path):
    status = os.lstat(path)
    names = os.listxattr(path, follow_symlinks=False)
    found = {
        "mode": stat.filemode(status.st_mode),
        "owner": (status.st_uid, status.st_gid),
        "mtime": status.st_mtime_ns,
        "xattrs": {name: os.getxattr(path, name, follow_symlinks=False) for name in names},
    }
    if stat.S_ISLNK(status.st_mode):
        found["target"] = os.readlink(path)
    if stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            found["content"] = (status.st_size, zlib.crc32(file.read()))
        found["sparse"] = status.st_size - status.st_blocks * 512 > 8 << 20
        found["links"] = (status.st_nlink, first_names.setdefault(status.st_ino, path))
    return found


def walk(path):
    if path not in NOT_STORED:
        yield path, describe(path)
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in sorted(os.listdir(path)):
                yield from walk(os.path.join(path, name))


print(ascii(dict(walk(b"/"))))
