"""Classes whose options are annotated fields, and their plain form in YAML and JSON."""

import dataclasses
import functools
import inspect
import typing
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar, dataclass_transform

from .errors import InputError, listing
from .imports import import_path

Spec = dict[str, Any]
"""`class_path` and `init_args`, as in any LightningCLI config."""

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Settings:
    """Annotated class attributes become keyword arguments and command-line options."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        inherited = getattr(cls, "__dataclass_fields__", {})
        annotated = inspect.get_annotations(cls)
        for name in inherited.keys() & cls.__dict__.keys() - annotated.keys():
            if inherited[name] in dataclasses.fields(cls):  # type: ignore[arg-type]
                raise TypeError(f"Annotate {cls.__name__}.{name}, or its new default is ignored.")
        dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)
        generated = cls.__init__

        @functools.wraps(generated)
        def remember_given(self: Any, *args: Any, **options: Any) -> None:
            super().__init__()
            self.__dict__["_given"] = set(options)
            generated(self, *args, **options)
            self._normalise()
            self.check()

        cls.__init__ = remember_given  # type: ignore[method-assign]

    def check(self) -> None:
        """Raise `InputError` for options that make no sense."""

    def require(self, condition: bool, name: str, expectation: str) -> None:
        if not condition:
            owner, value = type(self).__name__, getattr(self, name)
            raise InputError(f"{owner}: {name} must be {expectation}, not {value!r}.")

    def require_positive(self, *names: str) -> None:
        """Each of these options is above 0, or None."""
        for name in names:
            self.require(getattr(self, name) is None or getattr(self, name) > 0, name, "positive")

    def was_given(self, name: str) -> bool:
        return name in self.__dict__["_given"]

    def settings(self) -> dict[str, Any]:
        return {field.name: plain(getattr(self, field.name)) for field in _fields(self)}

    def spec(self) -> Spec:
        return {"class_path": class_path(type(self)), "init_args": self.settings()}

    def _normalise(self) -> None:
        for field in _fields(self):
            value, choices = getattr(self, field.name), typing.get_args(field.type)
            if isinstance(value, str | Path) and Path in (field.type, *choices):
                setattr(self, field.name, Path(value).expanduser().resolve())
            elif isinstance(value, list) and typing.get_origin(field.type) is tuple:
                setattr(self, field.name, tuple(value))
            elif typing.get_origin(field.type) is Literal:
                self.require(value in choices, field.name, f"one of {listing(choices)}")


def _fields(instance: Any) -> list[dataclasses.Field]:
    """The options. A field with `compare=False` holds an object instead, and is never saved."""
    return [field for field in dataclasses.fields(instance) if field.compare]


def plain(value: Any) -> Any:
    """The same value, made of what YAML, JSON and `weights_only` loading accept."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def class_path(cls: type) -> str:
    """The import path of a class. Ours go by their public name, which outlives file moves."""
    parts = cls.__module__.split(".")
    return ".".join([*(parts[:2] if parts[0] == "vestige" else parts), cls.__qualname__])


def import_class(path: str, base: type[T]) -> type[T]:
    """Import a subclass of `base`, or a function annotated to return one.

    Anything else is refused, because a config must not call what it likes.
    """
    found = made = import_path(path)
    if inspect.isfunction(found):
        made = found.__annotations__.get("return")
        with suppress(NameError):
            made = typing.get_type_hints(found).get("return")
    if not (isinstance(made, type) and issubclass(made, base)):
        raise InputError(
            f"{path} is neither a subclass of {base.__name__} nor a function whose return "
            "annotation is one."
        )
    return found


def instantiate(spec: Spec, base: type[T], *args: Any, **extra: Any) -> T:
    cls = import_class(spec["class_path"], base)
    options = {**spec.get("init_args", {}), **spec.get("dict_kwargs", {}), **extra}
    for name, value in options.items():
        if isinstance(value, dict) and "class_path" in value:
            options[name] = instantiate(value, base)
    try:
        return cls(*args, **options)
    except TypeError as error:
        raise InputError(f"Cannot create {spec['class_path']}: {error}.") from error
