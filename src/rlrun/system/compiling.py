"""Marking a function as one that a run may compile. The compiler is in `rlrun.compile`, which eager runs never load."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

compiler: ContextVar[Callable[[Any], Any] | None] = ContextVar("compiler", default=None)
capturing = ContextVar("capturing", default=False)


def is_capturing() -> bool:
    return capturing.get()


class Compilable(Generic[Arguments, Result]):
    """Runs as it was written, except within `rlrun.compile.compiled.Compiling`."""

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self.function = function
        self.compiled: Callable[Arguments, Result] | None = None

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (compile_function := compiler.get()) is None or is_capturing():
            return self.function(*args, **kwargs)
        if self.compiled is None:
            self.compiled = compile_function(self.function)
        return self.compiled(*args, **kwargs)
