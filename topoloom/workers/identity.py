"""Telling whether a worker is the same one as before, by what it is made of.

The cache must never give one worker's reply to another, so it needs all that a function reads. A
fork must not repeat a step because a list or a database has changed since, so it looks only at code
and constants.
"""

import dataclasses
import datetime
import decimal
import dis
import enum
import functools
import inspect
import logging
import pathlib
import re
import sysconfig
import types
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeGuard

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, SecretStr

from topoloom.nodes.base import MAX_NESTING, digest

_SCALARS = (
    *(type(None), int, float, complex, str, bytes, range, slice, enum.Enum),
    *(pathlib.PurePath, decimal.Decimal, datetime.date, datetime.timedelta),
)
# The proxy that a `lazy import` binds until its first use. Python 3.14 has none.
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", ())
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(pathlib.Path(__file__).parents[1]),
)
# Fields of LangChain's objects that change how a request travels, and not its reply.
_DELIVERY = re.compile(
    r"cache|callbacks|tags|metadata|verbose|profile|rate_limiter|max_retries|.*timeout"
    r"|(disable_)?streaming|stream_usage|.*api_key|.*_proxy"
)


class _Opaque(Exception):
    """There is no telling what this object holds."""


def full_identity(*parts: Any) -> str | None:
    """A digest of all that the parts are made of, or None if some of it cannot be seen."""
    try:
        return digest(_Describer(full=True).describe(parts))
    except _Opaque:
        return None


def code_identity(*parts: Any) -> str:
    """A digest of the parts' settings, code and constants, without the data that the code reads."""
    return digest(_Describer(full=False).describe(parts))


def contains_bytecode(*parts: Any) -> bool:
    """Return whether `code_identity(*parts)` depends on the version of Python."""
    describer = _Describer(full=False)
    describer.describe(parts)
    return describer.has_bytecode


class _Describer:
    """Turns objects into JSON-shaped data that is equal for equal objects, in any process."""

    def __init__(self, full: bool) -> None:
        self.has_bytecode = False
        self._full = full
        self._depth = 0
        # Each object's place in the order of meeting, and the object, so that its id stays taken.
        self._met: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, _SCALARS):
            return repr(value)
        if self._depth > 2 * MAX_NESTING:
            return self._unseen(value)
        self._depth += 1
        try:
            return self._compound(value)
        finally:
            self._depth -= 1

    def _compound(self, value: Any) -> Any:
        match value:
            case re.Pattern():
                return [repr(value.pattern), value.flags]
            case types.CodeType():
                self.has_bytecode = True
                return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
            case tuple() | list():
                return [*map(self.describe, value)]
            case set() | frozenset():
                return sorted(map(self.describe, value), key=repr)
            case Mapping():
                return [self.describe(pair) for pair in value.items()]
            case types.ModuleType():
                return value.__name__
            case SecretStr() | logging.Logger():
                return _name(type(value))
            case types.BuiltinFunctionType() if not inspect.ismodule(value.__self__):
                return [value.__name__, self._captured(value.__self__)]
        if inspect.isclass(value) or inspect.isbuiltin(value) or _is_library_method(value):
            return _name(value)
        if type(value).__module__ in ("typing", "types") and hasattr(value, "__args__"):
            return str(value)
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        return self._object(value)

    def _object(self, value: Any) -> Any:
        match value:
            case types.FunctionType():
                return self._function(value)
            case types.MethodType():
                return [self.describe(value.__func__), self.describe(value.__self__)]
            case functools.partial():
                given = [*value.args, *value.keywords.values()]
                return [self.describe(value.func), [*value.keywords], [*map(self._captured, given)]]
            case RunnableLambda():
                return self.describe([getattr(value, name, None) for name in ("func", "afunc")])
            case BaseChatModel():
                return self._chat_model(value)
            case _ if hasattr(type(value), "identity_parts"):
                return self.describe(value.identity_parts())
            case _ if not _is_library(type(value)):
                return self._instance(value)
            case BaseModel():
                fields = {name: field for name, field in value if not _DELIVERY.fullmatch(name)}
                return [_name(type(value)), self.describe(fields)]
            case _ if hasattr(value, "__wrapped__"):  # as functools.cache leaves a function
                return self.describe(value.__wrapped__)
        return self._unseen(value)

    def _function(self, function: types.FunctionType) -> Any:
        code, read = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                read[name] = cell.cell_contents
        if code.co_filename.startswith(_LIBRARIES):
            body: Any = _name(function)
        else:
            body, scope = self.describe(code), function.__globals__
            names = [name for name in _names(code, "LOAD_GLOBAL") if name in scope]
            read |= {name: _resolve_lazy_import(scope[name]) for name in names}
        # A variable that the function assigns to, such as a counter, is its state.
        for name in _names(code, "STORE_DEREF", "STORE_GLOBAL"):
            read.pop(name, None)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [body, [*map(self._captured, [*defaults, *read.values()])]]

    def _instance(self, value: Any) -> Any:
        """An object of the user's own class: its methods, and the attributes that they leave be."""
        if not hasattr(value, "__dict__"):
            return self._unseen(value)
        kept = _settings(value, vars(value))
        methods = [method for method in _methods(type(value)) if not _is_library(method)]
        return [_name(type(value)), self.describe(methods), [*map(self._captured, kept.values())]]

    def _chat_model(self, model: BaseChatModel) -> Any:
        # The lists and dicts of a class that LangChain cannot save may be logs, and not settings.
        kinds = (*_SCALARS, list, tuple, dict) if model.is_lc_serializable() else _SCALARS
        # Unset fields are left out, so that a new one in a provider's package changes no key.
        given = {n: f for n, f in model if f is not None and not _DELIVERY.fullmatch(n)}
        fields = _settings(model, given)
        settings = {name: field for name, field in fields.items() if isinstance(field, kinds)}
        return self.describe([type(model), dict(model._identifying_params), settings])

    def _captured(self, value: Any) -> Any:
        """Describe what code reads from outside its arguments."""
        if self._full or _is_constant(value):
            return self.describe(value)
        if isinstance(value, tuple):
            return [*map(self._captured, value)]
        return _name(type(value))

    def _unseen(self, value: Any) -> str:
        if self._full:
            raise _Opaque
        return _name(type(value))


def _resolve_lazy_import(value: Any) -> Any:
    """Return the imported object, so that an identity is equal before and after its first use."""
    if isinstance(value, _LAZY_IMPORT):
        with suppress(ImportError):  # an optional dependency, on a branch that may never run
            return value.resolve()
    return value


def _is_constant(value: Any) -> bool:
    """Whether a value belongs to a program's text, and not to the data that it works on."""
    if isinstance(value, (*_SCALARS, frozenset, re.Pattern)) or callable(value):
        return True
    if isinstance(value, BaseModel):
        return bool(value.model_config.get("frozen")) or hasattr(value, "invoke")
    frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    return bool(frozen) or isinstance(value, RunnableLambda) or hasattr(value, "identity_parts")


def _settings(value: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that no method assigns to once the object has been built."""
    later = [m for m in _methods(type(value)) if m.__name__ not in ("__init__", "__post_init__")]
    own = [m for m in later if not _is_library(m) or m.__name__ in ("_call", "_generate")]
    state = {name for method in own for name in _names(method.__code__, "STORE_ATTR")}
    return {name: each for name, each in attributes.items() if name not in state}


def _methods(kind: type) -> Iterable[types.FunctionType]:
    return filter(_is_function, (each for base in kind.__mro__ for each in vars(base).values()))


def _is_function(value: Any) -> TypeGuard[types.FunctionType]:
    # Python generates some methods: a dataclass's, which have no file, and each class's
    # `__annotate__`, whose closure is the whole class namespace.
    return (
        inspect.isfunction(value)
        and value.__code__.co_filename != "<string>"
        and value.__name__ != "__annotate__"
    )


@functools.lru_cache(maxsize=4_096)
def _names(code: types.CodeType, *operations: str) -> tuple[str, ...]:
    """The names that these bytecode operations act on, in the code and the code nested in it."""
    found = [each.argval for each in dis.get_instructions(code) if each.opname in operations]
    for nested in filter(inspect.iscode, code.co_consts):
        found += _names(nested, *operations)
    return tuple(dict.fromkeys(found))


def _is_library_method(value: Any) -> bool:
    """Return whether `value` is a method descriptor that its name identifies, as `str.upper` is."""
    # A partial and a `functools.cache` wrapper are method descriptors too, but hold user code.
    if isinstance(value, functools.partial) or not inspect.ismethoddescriptor(value):
        return False
    wrapped = getattr(value, "__wrapped__", None)
    wraps_user_code = inspect.isfunction(wrapped) and not _is_library(wrapped)
    return hasattr(value, "__qualname__") and not wraps_user_code


def _is_library(thing: type | types.FunctionType) -> bool:
    if inspect.isfunction(thing):
        return thing.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
    module = inspect.getmodule(thing)
    file = getattr(module, "__file__", None)
    built_in = module is not None and module.__name__ != "__main__"
    return file.startswith(_LIBRARIES) if file else built_in


def _name(thing: Any) -> str:
    return f"{getattr(thing, '__module__', '')}.{thing.__qualname__}"
