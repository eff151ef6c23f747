"""What a user supplies: `file.py:name`, `package.module:name` or an object from Python."""

import contextlib
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from traceback import TracebackException
from types import CodeType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

from .errors import InputError, RunError, nearest

_PREFIX = "python:"
# Compiled kernels name their source relative to the package's folder.
_OURS = f"{Path(__file__).parents[1]}/", "mpi_minimax/", "<frozen", contextlib.__file__
# Each thread has its own, as a parameter search may fit several models at once.
_held: ContextVar[Mapping[str, Any]] = ContextVar("held", default=MappingProxyType({}))


def hold(name: str, value: Any) -> str:
    """The text that stands for the object in a spec."""
    _held.set({**_held.get(), _PREFIX + name: value})
    return _PREFIX + name


def is_object(reference: object) -> bool:
    return isinstance(reference, str) and reference.startswith(_PREFIX)


def held(reference: str) -> Any:
    if reference not in _held.get():
        fact = f"{reference} stands for an object given from Python."
        raise InputError(fact, "Pass it again.", code="code-missing")
    return _held.get()[reference]


@contextmanager
def holding() -> Iterator[None]:
    """Lets go of what was held inside it, which may be large."""
    before = _held.set(_held.get())
    try:
        yield
    finally:
        _held.reset(before)


class Loaded(NamedTuple):
    value: Any
    checksum: str  # of its file, or of its code if it came from Python


@contextmanager
def users_code(what: str, kind: type[InputError | RunError] = RunError) -> Iterator[None]:
    """Reports an exception with the user's own frames only."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        report = TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if is_users(frame.filename)]
        fact = f"{what} raised an exception:\n{''.join(report.format()).rstrip()}"
        raise kind(fact, code="code-raised") from error


def invalid(fact: str, remedy: str = "") -> InputError:
    """For a user's code that breaks its contract."""
    return InputError(fact, remedy, code="code-invalid")


def is_users(filename: str) -> bool:
    return not filename.startswith(_OURS)


def load(
    key: str, reference: str, noun: str, kind: type[InputError | RunError] = RunError
) -> Loaded:
    """`noun` is `function` or `class`. An exception in the user's module is raised as `kind`."""
    if is_object(reference):
        value = held(reference)
        return Loaded(value, hashlib.sha256(repr(_instructions(value)).encode()).hexdigest())
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        fact = f"{key} must be file.py:{noun} or package.module:{noun}, not {reference}."
        raise InputError(fact, code="key-value")
    with users_code(where, kind):
        module, source = (_import_file if where.endswith(".py") else _import_module)(key, where)
    choices = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in choices:
        fact = f"{where} has no {noun} {name}."
        raise InputError(fact, nearest(name, choices), code="code-missing")
    return Loaded(choices[name], hashlib.sha256(source).hexdigest())


def _import_file(key: str, where: str) -> tuple[ModuleType, bytes]:
    path = Path(where)
    spec = importlib.util.spec_from_file_location(f"_custom_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{key}: the file {path} does not exist.", code="code-missing")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    source = path.read_bytes()
    # Compiled afresh: cached bytecode misses an edit made within the same second.
    exec(compile(source, where, "exec"), vars(module))
    return module, source


def _import_module(key: str, name: str) -> tuple[ModuleType, bytes]:
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        fact = f"{key}: no module {name} is installed."
        raise InputError(fact, f"For a file, write {name}.py.", code="code-missing") from None
    return module, Path(module.__file__).read_bytes() if module.__file__ else b""


def _instructions(value: Any) -> Any:
    """What a function or class does, without where it was typed: a notebook has no file."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_instructions(part) for part in value.co_consts]
    if isinstance(value, type):
        own = [base for base in value.__mro__ if not base.__module__.startswith("mpi_minimax")]
        members = [member for base in own for member in vars(base).values()]
        return [_instructions(member) for member in members if hasattr(member, "__code__")]
    if hasattr(value, "__code__"):
        return _instructions(value.__code__)
    if callable(value):  # a partial, or an instance with __call__
        return _instructions(getattr(value, "func", type(value)))
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value
