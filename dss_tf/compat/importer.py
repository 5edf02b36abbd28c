"""Serve the table of moved names to `import`."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from dss_tf.compat.moved import MOVED

EMPTIED_PACKAGES = ("dss_tf.classical", "dss_tf.sampling")
LOST_NAMES = {old.partition(":")[0] for old in MOVED if ":" in old}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def _moved_name(module: str, name: str) -> Any:
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(MOVED[f"{module}:{name}"])


class _Forwarder(ModuleType):
    """An old module. Reading or setting one of its names reaches the name's new home."""

    def _home(self, name: str) -> tuple[ModuleType, str]:
        module, _, new = MOVED.get(f"{self.__name__}:{name}", MOVED[self.__name__]).partition(":")
        return import_module(module), new or name

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [x for x in dir(self) if not x.startswith("_")]
        return getattr(*self._home(name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(*self._home(name), value)

    def __dir__(self) -> list[str]:
        left = [old.partition(":")[2] for old in MOVED if old.startswith(f"{self.__name__}:")]
        return [*dir(import_module(MOVED[self.__name__])), *left]


class _OldModule(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Forwarder(spec.name) if spec.name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            import_module(MOVED[module.__name__])  # It may register a problem or a layer.


class _WithLostNames(SourceFileLoader):
    """For a module that stayed where it was."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_moved_name, module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MOVED or name in EMPTIED_PACKAGES:
            return ModuleSpec(name, _OldModule(), is_package=name in EMPTIED_PACKAGES)
        spec = PathFinder.find_spec(name, path) if name in LOST_NAMES else None
        if spec and spec.origin:
            spec.loader = _WithLostNames(name, spec.origin)
        return spec
