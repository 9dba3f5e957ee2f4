"""Looks for a secret in all that SPACE keeps or shows."""

import base64
import json
import subprocess
from urllib.parse import quote, quote_plus


def spellings(value):
    """As servers echo it, by name. The base64 is of the value within longer text."""
    raw = value.encode()
    found = {
        "raw": raw,
        "hex": raw.hex().encode(),
        "percent": quote(value, safe="").encode(),
        "form": quote_plus(value).encode(),
        "path": quote(value).encode(),
        "JSON": json.dumps(value)[1:-1].encode(),
        "PHP's JSON": json.dumps(value)[1:-1].replace("/", "\\/").encode(),
    }
    for before in range(3):
        for encode in [base64.b64encode, base64.urlsafe_b64encode]:
            found[f"{encode.__name__} at {before}"] = encode(b"x" * before + raw + b"xx")[4:-8]
    return found


def leaks_in(data, value):
    return [name for name, spelling in spellings(value).items() if spelling in data]


def files_with(value, folder, *options):
    patterns = (word for spelling in spellings(value).values() for word in (b"-e", spelling))
    grep = ["grep", "-rlF", "--devices=skip", *options, *patterns, folder]
    done = subprocess.run(grep, env={"PATH": "/usr/bin:/bin"}, capture_output=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout.decode().splitlines()
