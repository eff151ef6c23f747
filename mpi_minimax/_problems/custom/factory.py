"""Loading the user's factory, and calling it for each agent."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exception
from types import ModuleType
from typing import Any

import numpy as np

from ..._errors import InputError, RunError, nearest
from ..._random import Stream
from ..base import Setting
from .interface import Agent, LocalProblem


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Reports an exception with the user's own frames only."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        frames, package = error.__traceback__, str(Path(__file__).parents[2])
        while frames and frames.tb_frame.f_code.co_filename.startswith((package, "<frozen")):
            frames = frames.tb_next
        details = "".join(format_exception(type(error), error, frames)).rstrip()
        raise RunError(f"{what} raised an exception:\n{details}") from error


def load_factory(reference: str) -> tuple[Callable[..., Any], str]:
    """The function, and a checksum of its file."""
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(
            f"problem.factory must be file.py:function or package.module:function, not {reference}."
        )
    with users_code(where):
        module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise InputError(f"{where} has no function {name}. {nearest(name, functions)}")
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    return functions[name], hashlib.sha256(source).hexdigest()


def call_factory(
    factory: Callable[..., Any], name: str, options: Mapping[str, Any], setting: Setting, index: int
) -> LocalProblem:
    features = labels = None
    if setting.data:
        rows, labels = setting.data.train.of_agent(index - setting.agents.start)
        features = rows.matrix()
    agent = Agent(
        index=index,
        count=setting.total_agents,
        rng=np.random.default_rng(Stream.AGENT.seeds(setting.seed, index)),
        shared_rng=np.random.default_rng(Stream.PROBLEM.seeds(setting.seed)),
        features=features,
        labels=labels,
    )
    signature = inspect.signature(factory)
    try:
        signature.bind(agent, **options)
    except TypeError as error:
        raise InputError(f"problem.options do not fit {name}{signature}: {error}.") from None
    with users_code(f"{name}, for agent {index},"):
        local = factory(agent, **options)
    if not isinstance(local, LocalProblem):
        raise InputError(f"{name} must return a LocalProblem, not {type(local).__name__}.")
    return local


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_custom_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"problem.factory: the file {path} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    # Compiled afresh: cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"problem.factory: no module {name} is installed. For a file, write {name}.py."
        ) from None
