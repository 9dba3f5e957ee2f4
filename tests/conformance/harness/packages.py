"""Indexes with one package each, `greeter`, as folders for a web server."""

import base64
import gzip
import hashlib
import io
import json
import subprocess
import tempfile
import zipfile
from pathlib import Path

from . import images


def python_index(folder):
    """The simple repository API, under /simple."""
    name, info = "greeter-1.0-py3-none-any.whl", "greeter-1.0.dist-info"
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", 'print("hello from a wheel")')
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    link = f'<a href="/{name}#sha256={hashlib.sha256(wheel.getvalue()).hexdigest()}">{name}</a>'
    page = f"<!DOCTYPE html>{link}".encode()
    images.write_folder(folder, {name: wheel.getvalue(), "simple/greeter/index.html": page})
    return folder


def npm_registry(folder, url):
    manifest = {"name": "greeter", "version": "1.0.0"}
    tarball = gzip.compress(
        images.tar(
            images.file("package/package.json", json.dumps(manifest).encode()),
            images.file("package/index.js", b'console.log("hello from a tarball")'),
        )
    )
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{url}/greeter.tgz", "integrity": integrity}}
    page = {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    images.write_folder(folder, {"greeter": json.dumps(page).encode(), "greeter.tgz": tarball})
    return folder


def apt_repository(folder):
    """Flat and unsigned."""
    control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n"
    folder.mkdir()
    with tempfile.TemporaryDirectory() as tree:
        files = {"DEBIAN/control": control.encode(), "opt/greeting": b"hello from a deb"}
        images.write_folder(Path(tree), files)
        Path(tree).chmod(0o755)
        subprocess.check_output(["dpkg-deb", "--build", tree, folder / "greeter.deb"])
    deb = (folder / "greeter.deb").read_bytes()
    place = f"Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    index = gzip.compress((control + place).encode())
    release = f"""Date: Thu, 01 Jan 2015 00:00:00 UTC
SHA256:
 {hashlib.sha256(index).hexdigest()} {len(index)} Packages.gz
 {hashlib.sha256((control + place).encode()).hexdigest()} {len(control + place)} Packages
"""
    images.write_folder(folder, {"Packages.gz": index, "Release": release.encode()})
    return folder
