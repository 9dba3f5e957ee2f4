"""The host's git, with none of the host's configuration."""

import subprocess

ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ["AUTHOR", "COMMITTER"]},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ["AUTHOR", "COMMITTER"]},
}


def git(folder, *args, stdin=b""):
    environment = {"PATH": "/usr/bin:/bin", **ENVIRONMENT}
    out = subprocess.check_output(["git", *args], cwd=folder, env=environment, input=stdin)
    return out.decode().strip()


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Commit all")
