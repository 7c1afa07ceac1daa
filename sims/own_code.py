"""A user's own class, named on the command line as `FILE.py` or `FILE.py:Class`."""

import ast
import hashlib
import importlib.util
import inspect
import re
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from nearmem.models import arguments
from nearmem.models.errors import InputError
from nearmem.models.settings import Kind
from nearmem.models.text import read_text, unknown

_loading = threading.RLock()
_added_folders: list[str] = []
"""The folders that were put on `sys.path` for users' files, the latest first."""


def names_file(text: str) -> bool:
    return any(part.lower().endswith(".py") for part in (text.strip(), text.rpartition(":")[0]))


def name_or_file(known: Iterable[str]) -> Kind:
    """A built-in name, or a user's file. From Python it may be anything, and is checked in use."""

    def check(name: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        return value.strip() if names_file(value) else arguments.choice(name, value, known)

    return Kind("|".join([*known, "FILE.py"]), check)


def file_and_class(text: str) -> tuple[str, str]:
    """Splits `FILE.py:Class`. The class's name is empty if the text has none."""
    if (text := text.strip()).lower().endswith(".py"):
        return text, ""
    file, _, name = text.rpartition(":")
    return file, name


def load_class(text: str, base: type) -> Any:
    """Runs the file, and gives the subclass of `base` that it defines."""
    file, name = file_and_class(text)
    with _loading:
        module = _run(Path(file))
    found = {
        key: each
        for key, each in vars(module).items()
        if isinstance(each, type) and issubclass(each, base) and each.__module__ == module.__name__
    }
    if not found:
        raise InputError(f"{file}: expected a subclass of nearmem.{base.__name__}, but found none")
    if name and name not in found:
        raise unknown(f"class of {file}", name, found)
    if not name and len(found) > 1:
        raise InputError(
            f"{file} defines {', '.join(found)}; choose one, as in {file}:{next(iter(found))}"
        )
    return found[name or next(iter(found))]


def require_complete(kind: type) -> None:
    if inspect.isabstract(kind):
        missing = sorted(getattr(kind, "__abstractmethods__", ()))
        raise InputError(f"{kind.__name__} must define {' and '.join(missing)}")


def require_plain_name(owner: str, name: object) -> None:
    """A class's `name` goes into results, and may name a run's files."""
    if not re.fullmatch(r"\w[\w.+-]{0,63}", str(name)):
        raise InputError(
            f"{owner}'s name = {name!r}: expected up to 64 letters, digits and hyphens"
        )


def own_classes(code: object) -> dict[type, Path | None]:
    """The classes that a user wrote, of a class or an object and its bases, with their files.

    A class that was typed into a notebook has no file.
    """
    found = {}
    for kind in (code if isinstance(code, type) else type(code)).__mro__:
        package = kind.__module__.partition(".")[0]
        if package != "nearmem" and package not in sys.stdlib_module_names:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            found[kind] = Path(file) if file and Path(file).is_file() else None
    return found


def local_modules(path: Path) -> dict[str, Path]:
    """The local modules that a file imports, directly or not, by name. Nothing is run.

    A module is local if it is neither nearmem's, nor Python's, nor installed by pip.
    """
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    folders = [each for each in sys.path if each not in _added_folders]
    folders.append(str(path.absolute().parent))
    importlib.invalidate_caches()
    found: dict[str, Path] = {}
    waiting = [(path, "")]
    while waiting:
        for name in _imported_names(*waiting.pop()):
            for module, file in _located(name, folders):
                if str(file).startswith(installed):
                    break
                if module not in found and file != path.absolute():
                    found[module] = file
                    is_package = file.name == "__init__.py"
                    waiting.append((file, module if is_package else module.rpartition(".")[0]))
    return dict(sorted(found.items()))


def _imported_names(path: Path, package: str) -> Iterator[str]:
    """All that the file's `import` statements could name, those inside functions included."""
    try:
        tree = ast.parse(read_text(path))
    except (InputError, SyntaxError, ValueError):
        return  # running the file will say what is wrong with it
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")
            base = [*parents[: len(parents) + 1 - node.level]] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))


def _located(name: str, folders: list[str]) -> Iterator[tuple[str, Path]]:
    """The source of each package on the way to a dotted name, and that of the module itself."""
    parts = name.split(".")
    if parts[0] == "nearmem" or parts[0] in sys.stdlib_module_names:
        return
    for count, part in enumerate(parts, 1):
        if not (spec := PathFinder.find_spec(part, folders)):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield ".".join(parts[:count]), Path(spec.origin).absolute()
        inside = [str(Path(folder, part)) for folder in folders]
        folders = inside if spec.submodule_search_locations is not None else []


def _allow_imports_beside(path: Path) -> None:
    """Lets the file import its neighbours, as they are now and not as they were last loaded."""
    folder, before = str(path.absolute().parent), tuple(_added_folders)
    for name, file in local_modules(path).items():
        # Python trusts its bytecode after an edit that keeps the size and the second of the file.
        if file.is_relative_to(folder):
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()
        if str(getattr(sys.modules.get(name), "__file__", "")).startswith((folder, *before)):
            del sys.modules[name]
    others = [each for each in sys.path if each not in before]
    if folder not in others:
        _added_folders[:] = dict.fromkeys([folder, *before])
        sys.path[:] = others + _added_folders  # last, so that they hide no installed package


def _run(path: Path) -> ModuleType:
    source = read_text(path)
    _allow_imports_beside(path)
    # Named after its text, so that a checkpoint can tell when the code has changed.
    module = ModuleType(f"own_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path.absolute()), module
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    return module
