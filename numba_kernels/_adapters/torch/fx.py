"""`torch.fx.symbolic_trace`, whose stand-ins have no shapes or dtypes to check."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from torch.fx import Proxy
from torch.overrides import handle_torch_function

P = ParamSpec("P")
R = TypeVar("R")


def one_fx_node(function: Callable[P, R]) -> Callable[P, R]:
    """Have the graph record a call of `function`, as it does of those in `torch.nn.functional`."""

    @wraps(function)
    def public(*arguments: P.args, **keywords: P.kwargs) -> Any:
        proxies = [value for value in (*arguments, *keywords.values()) if isinstance(value, Proxy)]
        if proxies:
            return handle_torch_function(public, proxies, *arguments, **keywords)
        return function(*arguments, **keywords)

    return public
