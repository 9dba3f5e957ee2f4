"""Small templates in each format that SPACE imports."""

import functools
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = Path("/bin/busybox")
OCI = "application/vnd.oci.image"


def _entry(name, kind, mode, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size = kind, mode, len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def file(name, content=b"", mode=0o644, **fields):
    return _entry(name, tarfile.REGTYPE, mode, content, **fields)


def folder(name, mode=0o755, **fields):
    return _entry(name, tarfile.DIRTYPE, mode, **fields)


def symlink(name, target):
    return _entry(name, tarfile.SYMTYPE, 0o777, linkname=str(target))


def hardlink(name, target):
    return _entry(name, tarfile.LNKTYPE, 0o644, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


@functools.cache
def _applets():
    return set(subprocess.check_output([BUSYBOX, "--list"], text=True).split()) - {"busybox"}


def busybox(*more):
    """A root filesystem with a shell and the usual tools, which imports in an instant."""
    return tar(
        *map(folder, ["bin", "etc", "root"]),
        file("bin/busybox", BUSYBOX.read_bytes(), 0o755),
        *(symlink(f"bin/{applet}", "busybox") for applet in sorted(_applets())),
        file("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"),
        file("etc/group", b"root:x:0:\nnogroup:x:65534:\n"),
        *more,
    )


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def _image_config(layers, defaults):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    config = {"architecture": "amd64", "os": "linux", "config": defaults, "rootfs": rootfs}
    return json.dumps(config).encode()


def oci_layout(layers, defaults):
    """Returns the layout's files by name."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind, content):
        files["blobs/" + digest(content).replace(":", "/")] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(content), "size": len(content)}

    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": blob("config.v1+json", _image_config(layers, defaults)),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 1)) for layer in layers],
    }
    manifests = [blob("manifest.v1+json", json.dumps(manifest).encode())]
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    return files


def docker_save(layers, defaults):
    """Returns the archive's files by name."""
    config = _image_config(layers, defaults)
    config_name = f"{hashlib.sha256(config).hexdigest()}.json"
    files = {f"{number:064x}/layer.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": config_name, "RepoTags": ["fixture:latest"], "Layers": list(files)}]
    return {**files, config_name: config, "manifest.json": json.dumps(manifest).encode()}


def write_folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)


def write_archive(path, files):
    path.write_bytes(tar(*(file(name, content) for name, content in files.items())))
