"""Picks out the files that should not reach a sandbox by accident, as docs/copying.md has it."""

import os
from pathlib import Path

from ._git import ask_git

_MAX_KEY_BYTES = 32 << 10
_SSH_NAMES = {"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk"}


def _is_env_file(name: str) -> bool:
    is_model = name.endswith((".example", ".sample", ".template", ".dist"))
    return not is_model and (name.endswith(".env") or name.startswith(".env."))


def _is_key(name: str, fd: int) -> bool:
    """A file that is a key, and not a program or a manual that quotes one."""
    if name in _SSH_NAMES or name.endswith((".key", ".p12", ".pfx", ".ppk")):
        return True
    text = os.pread(fd, _MAX_KEY_BYTES, 0).lstrip()
    if text.startswith(b"{"):
        return b'"private_key"' in text and b"PRIVATE KEY-----" in text
    is_pem = name.endswith(".pem") or text.startswith(b"-----BEGIN ")
    return is_pem and (b"PRIVATE KEY-----" in text or b"PRIVATE KEY BLOCK-----" in text)


def _holds_passwords(path: str, fd: int) -> bool:
    if path.endswith("/.npmrc"):
        text = os.pread(fd, _MAX_KEY_BYTES, 0)
        return b"_auth" in text or b"_password" in text
    return path.endswith(
        ("/.netrc", "/.git-credentials", "/.pgpass", "/.pypirc", "/.aws/credentials")
    )


def _kind_of_secret(path: str, fd: int) -> str | None:
    name = os.path.basename(path).lower()
    if _is_env_file(name):
        return "a .env file"
    if _is_key(name, fd):
        return "a private key"
    return "a file of passwords" if _holds_passwords(f"/{path.lower()}", fd) else None


class SecretFinder:
    def __init__(self, root: str) -> None:
        self._root = root
        self._tracked_by_folder: dict[str, set[str]] = {}

    def untracked_secret(self, path: str, fd: int) -> str | None:
        """What kind of secret this regular file beneath the root is, unless git tracks it."""
        if "/.git/" in f"/{path}":  # A branch may be called "fix.env".
            return None
        folder, name = os.path.split(path)
        kind = _kind_of_secret(path, fd)
        return kind if kind and name not in self._tracked_in(folder) else None

    def _tracked_in(self, folder: str) -> set[str]:
        """Asked in that folder, so that a submodule or a nested repository answers for itself."""
        if folder not in self._tracked_by_folder:
            listing = ask_git(Path(self._root, folder), "ls-files", "-z", "--", ":(glob)*")
            self._tracked_by_folder[folder] = set(listing.split("\0"))
        return self._tracked_by_folder[folder]
