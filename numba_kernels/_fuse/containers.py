"""Tuples, lists and dicts, nested, as a formula's arguments and results. All else is a leaf."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def is_container(value: Any) -> bool:
    # `isinstance` would ask a stand-in what it stands for.
    return issubclass(type(value), (tuple, list, dict))


def items_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def are_identical(items: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(items) == len(others) and all(map(operator.is_, items, others))


def contents_of(container: Any) -> list[Any]:
    """All that a change would replace."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _redirect_attributes(twin: Any, original: Any) -> None:
    """A subclass may also hold its items as attributes. Those must lead to the twin's items."""
    attributes = getattr(original, "__dict__", None)
    if attributes is original:
        twin.__dict__ = twin
        return
    if not attributes:
        return
    pairs = zip(items_of(original), items_of(twin), strict=True)
    # Two numbers may be one object by chance, so only its name links a number to an item.
    new_items = {id(old): new for old, new in pairs if not isinstance(old, int | float)}
    for name, value in attributes.items():
        is_named_as_item = isinstance(original, dict) and name in original and original[name] is value
        vars(twin)[name] = twin[name] if is_named_as_item else new_items.get(id(value), value)


def with_items(container: Any, items: Sequence[Any]) -> Any:
    """One of the same type and keys."""
    if isinstance(container, tuple):
        # A subclass may give its constructor any parameters.
        new_tuple = tuple.__new__(type(container), items)
        _redirect_attributes(new_tuple, container)
        return new_tuple
    twin = copy.copy(container)
    keys = container if isinstance(container, dict) else range(len(container))
    for key, item in zip(keys, items, strict=True):
        twin[key] = item
    _redirect_attributes(twin, container)
    return twin


def leaves_of(value: Any) -> list[Any]:
    if not is_container(value):
        return [value]
    return [leaf for item in items_of(value) for leaf in leaves_of(item)]


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    if not is_container(value):
        return convert(value)
    return with_items(value, [mapped(item, convert) for item in items_of(value)])


def _items_for(result: Any, given: Any, name: str) -> Iterable[Any]:
    if isinstance(result, dict):
        if not isinstance(given, dict) or given.keys() != result.keys():
            raise ValueError(f"{name} must be a dict with the result's keys {list(result)}")
        return [given[key] for key in result]
    if isinstance(given, dict) or len(given) != len(result):
        got = "a dict" if isinstance(given, dict) else len(given)
        raise ValueError(f"{name} must have an item for each of the {len(result)} results, got {got}")
    return given


def for_each_leaf(result: Any, given: Any, name: str, may_share: bool) -> list[Any]:
    """What `given` has for each leaf of `result`. None, or with `may_share` any leaf, may serve several."""
    if not is_container(result):
        return [given]
    if is_container(given):
        pairs = zip(items_of(result), _items_for(result, given, name), strict=True)
        return [leaf for part, item in pairs for leaf in for_each_leaf(part, item, name, may_share)]
    count = len(leaves_of(result))
    if count != 1 and given is not None and not may_share:
        raise ValueError(f"{name} must have an array for each of the {count} results, got 1")
    return [given] * count
