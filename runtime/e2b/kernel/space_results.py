"""From Python's values to the formats of a result."""

from __future__ import annotations

import base64
import contextlib
import importlib
import importlib.abc
import importlib.util
import io
import json
import math
import numbers
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import space_charts

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def plain(value: Any) -> Any:
    """Only what JSON has. A number that is not finite becomes null."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def by_format(bundle: dict[str, Any]) -> dict[str, Any]:
    fields = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    return {**fields, "extra": {k: value for k, value in bundle.items() if k not in FORMATS}}


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value's module is there already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def own_formats(value: object) -> dict[str, Any]:
    """By the `_repr_html_` convention."""
    bundle = {"text/plain": repr(value)}
    for kind, name in FORMATS.items():
        with contextlib.suppress(Exception):
            shown = getattr(value, f"_repr_{name}_")()
            if shown is not None and not kind.startswith("e2b/"):
                bundle[kind] = shown[0] if isinstance(shown, tuple) else shown
    return bundle


def bundle_of(value: Any, known: dict[str, Any] | None = None) -> dict[str, Any]:
    """By media type. `known` is what IPython makes of the value."""
    bundle = own_formats(value) if known is None else known
    if isinstance(value, str):
        bundle["text/plain"] = str(value)
    elif isinstance(value, (dict, list)):
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            bundle["application/json"] = json.loads(json.dumps(value))
    elif is_instance(value, "pandas", "DataFrame"):
        bundle["e2b/data"] = value.to_dict(orient="list")
    elif is_instance(value, "matplotlib.figure", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        bundle["image/png"] = picture.getvalue()
        with contextlib.suppress(Exception):  # The picture is worth having without it.
            bundle["e2b/chart"] = space_charts.chart_of(value)
    return bundle


class Figures(importlib.abc.MetaPathFinder):
    """Makes results of what matplotlib and Pillow would show on a screen, once they are in use."""

    def __init__(self, show: Callable[[object], None]) -> None:
        self.show = show
        self.patches = {"matplotlib.pyplot": self.patch_pyplot, "PIL.Image": self.patch_pillow}
        sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        patch = self.patches.pop(fullname, None)  # Or the search below would come back here.
        if not patch:
            return None
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self.patches[fullname] = patch  # The caller may only be asking whether it exists.
        # For a module that is being reloaded, that is the old spec, whose loader we have wrapped.
        if spec and fullname not in sys.modules:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def patch_pyplot(self, pyplot: Any) -> None:
        pyplot.show = lambda *_, **__: self.show_all()
        pyplot.switch_backend("agg")

    def patch_pillow(self, module: Any) -> None:
        module.Image.show = lambda image, *_, **__: self.show(image)

    def show_all(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums():
                self.show(pyplot.figure(number))
        self.close_all()

    def close_all(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
