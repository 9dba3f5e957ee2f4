"""Compiles the schema into each wheel: its descriptor, and the stubs that give it types.

protoc's own Python output would refuse every protobuf older than that protoc.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PREAMBLE = re.compile(r"^(syntax|package|option|import) .*$", re.MULTILINE)


def compile_schema(sources: Path, scratch: Path, target: Path) -> list[Path]:
    # As one file, so that all messages are in one module, as in C++ they are in one namespace.
    audit = PREAMBLE.sub("", (sources / "audit.proto").read_text())
    (scratch / "pb.proto").write_text((sources / "api.proto").read_text() + audit)
    descriptor, stubs = target / "pb.bin", target / "pb.pyi"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--pyi_out=.", "pb.proto"]
    subprocess.run([*protoc, f"--descriptor_set_out={descriptor}"], cwd=scratch, check=True)
    stubs.write_text("# mypy: ignore-errors\n" + (scratch / "pb_pb2.pyi").read_text())
    return [descriptor, stubs]


# The number of its type parameters depends on hatchling's version.
class SchemaHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        sources = root if (root / "api.proto").exists() else root.parent  # An sdist has its own.
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        if version == "editable":
            compile_schema(sources, scratch, root / "space_client")
            return
        for path in compile_schema(sources, scratch, scratch):
            build_data["force_include"][str(path)] = f"space_client/{path.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
