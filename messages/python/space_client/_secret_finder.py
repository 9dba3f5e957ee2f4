"""Picks out the files that should not reach a sandbox by accident, as docs/copying.md has it."""

import os
import re
from pathlib import Path

from ._git import ask_git

_MAX_KEY_BYTES = 32 << 10
_SSH_NAMES = {"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk"}
_PASSWORD_FILES = (
    *("/.netrc", "/.git-credentials", "/.pgpass", "/.pypirc", "/.aws/credentials"),
    *("/.docker/config.json", "/.kube/config"),
    *(".tfvars", ".tfvars.json", ".tfstate", ".tfstate.backup"),
)
_MAX_GIT_CONFIG_BYTES = 1 << 20
_SHORTEST_TOKEN = 20


def _is_env_file(name: str) -> bool:
    is_model = name.endswith((".example", ".sample", ".template", ".dist"))
    has_prefix = name.startswith((".env.", ".dev.vars."))
    return not is_model and (name.endswith(".env") or has_prefix or name in (".envrc", ".dev.vars"))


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
    return path.endswith(_PASSWORD_FILES)


def _is_git_config_with_login(path: str, fd: int) -> bool:
    """CI systems put their token in a header or in a remote's URL, at times as the user's name."""
    if ".git/" not in path or not path.endswith(("/config", "/config.worktree")):
        return False
    text = os.pread(fd, _MAX_GIT_CONFIG_BYTES, 0).lower()
    logins = re.findall(rb"https?://([^/\s]*)@", text)
    return b"extraheader" in text or any(b":" in x or len(x) >= _SHORTEST_TOKEN for x in logins)


def _kind_of_secret(path: str, fd: int) -> str | None:
    if _is_git_config_with_login(path, fd):
        return "a file of passwords"
    if "/.git/" in path:  # A branch may be called "fix.env".
        return None
    name = os.path.basename(path)
    if _is_env_file(name):
        return "a .env file"
    if _is_key(name, fd):
        return "a private key"
    return "a file of passwords" if _holds_passwords(path, fd) else None


class SecretFinder:
    def __init__(self, root: str) -> None:
        self._root = root
        self._tracked_by_folder: dict[str, set[str]] = {}

    def untracked_secret(self, path: str, fd: int) -> str | None:
        """What kind of secret this regular file beneath the root is, unless git tracks it."""
        folder, name = os.path.split(path)
        kind = _kind_of_secret(f"/{path.lower()}", fd)
        return kind if kind and name not in self._tracked_in(folder) else None

    def _tracked_in(self, folder: str) -> set[str]:
        """Asked in that folder, so that a submodule or a nested repository answers for itself."""
        if folder not in self._tracked_by_folder:
            listing = ask_git(Path(self._root, folder), "ls-files", "-z", "--", ":(glob)*")
            self._tracked_by_folder[folder] = set(listing.split("\0"))
        return self._tracked_by_folder[folder]
