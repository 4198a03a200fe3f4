"""The DataFrames that the public functions return. pandas is slow to import, so it waits for the first."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = "pd.DataFrame"
_Options = ParamSpec("_Options")
_Result = TypeVar("_Result")


def to_frame(rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = (), /, **attrs: Any) -> Frame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(columns) or None)
    frame.attrs.update(attrs.items())
    return frame


def returning_frame(
    name: str, function: Callable[_Options, _Result], frame: Callable[[_Result], Frame]
) -> Callable[_Options, Frame]:
    """The public twin of a function whose result the commands use as an object."""

    def public(*arguments: _Options.args, **options: _Options.kwargs) -> Frame:
        return frame(function(*arguments, **options))

    public.__name__ = public.__qualname__ = name
    public.__module__, public.__doc__ = function.__module__, function.__doc__
    public.__signature__ = inspect.signature(function).replace(return_annotation=Frame)  # type: ignore[attr-defined]
    return public
