"""Knows which writes could make git run a program on the host. docs/copying.md has the rules."""

import functools
import os
from pathlib import Path

from ._git import ask_git

# `commondir` says where the configuration is, and a rebase's list of steps may hold commands.
_SETTINGS = ("config", "config.worktree", "hooks", "commondir", "rebase-merge")


def _folded(name: str) -> str:
    """As a filesystem that ignores case, or trailing dots and spaces, would read it."""
    return name.rstrip(". ").lower()


def _is_dot_git(name: str) -> bool:
    return _folded(name) in (".git", "git~1")


def _may_mean_setting(name: str) -> bool:
    """Unicode folding and FAT's short names give a file names of kinds that git never uses."""
    return _folded(name) in _SETTINGS or "~" in name or not name.isascii()


def _named_by_repository(folder: Path) -> list[Path]:
    """Its hooks and configuration, which core.hooksPath, includes and links may put anywhere."""
    if not (hooks := ask_git(folder, "rev-parse", "--path-format=absolute", "--git-path", "hooks")):
        return []
    paths = [Path(hooks), *Path(hooks).glob("*")]
    top = folder / ask_git(folder, "rev-parse", "--show-cdup")
    fields = ask_git(folder, "config", "--list", "--show-origin", "-z").split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        if origin.startswith("file:"):
            paths.append(file := top / origin.removeprefix("file:"))
            key, _, value = setting.partition("\n")
            if key.startswith("include") and key.endswith(".path"):
                paths.append(file.parent / os.path.expanduser(value))
    return paths


class GitGuard:
    def __init__(self, staging: Path, destination: Path, top: str) -> None:
        """`staging` holds `top`, which is about to move into `destination`, a path with no link."""
        self._staging = staging
        self._destination = destination
        self._top = destination / top
        self._is_git_folder = functools.cache(self._examine)  # Each link asks of all above it.

    def forbids(self, change: str, is_folder: bool, is_link: bool) -> bool:
        """Whether this new or changed entry needs the user's consent."""
        path = self._destination / change
        if self._awakens_settings(path):
            return True
        if is_folder:
            return False
        lowered = f"{path}/".lower()
        return (
            _folded(path.name) == ".gitconfig"
            or lowered.endswith("/.config/git/config/")
            or _is_dot_git(path.name)  # As a file or a link, it says where the configuration is.
            # Any link in a git folder counts, since git would write its own files through it.
            or any(
                (is_link or _may_mean_setting(part.name)) and self._is_git_folder(part.parent, True)
                for part in (path, *path.parents)
            )
            # So does a file in place of one of the folders on the way.
            or any(lowered.startswith(named) or named.startswith(lowered) for named in self._named)
        )

    @functools.cached_property
    def _named(self) -> set[str]:
        paths = _named_by_repository(self._top if self._top.is_dir() else self._destination)
        return {os.path.join(os.path.realpath(path), "").lower() for path in paths}

    def _exists(self, path: Path, afterwards: bool) -> bool:
        return os.path.lexists(path) or (
            afterwards
            and path.is_relative_to(self._destination)
            and os.path.lexists(self._staging / path.relative_to(self._destination))
        )

    def _examine(self, path: Path, afterwards: bool) -> bool:
        """Git takes any folder of this shape for a repository."""

        def has(name: str) -> bool:
            return self._exists(path / name, afterwards)

        return _is_dot_git(path.name) or (
            has("HEAD") and (has("commondir") or (has("objects") and has("refs")))
        )

    def _awakens_settings(self, path: Path) -> bool:
        """One copy could write a harmless `config`, and the next make a repository around it."""
        return (
            _folded(path.name) in ("head", "objects", "refs")
            and self._is_git_folder(path.parent, True)
            and not self._is_git_folder(path.parent, False)
            and any(os.path.lexists(path.parent / name) for name in _SETTINGS)
        )
