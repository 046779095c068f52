"""Checks that parsed JSON has the fields that a report reads, and names the first that it lacks."""

from typing import Any, NamedTuple

from dnnact._errors import describe


class Table(NamedTuple):
    """An object with any names, whose values all have one form."""

    value: Any


class Optional(NamedTuple):
    """A field that older releases did not write."""

    value: Any


# A form is one of the above, a dict of fields, a list of one form, or a type. A number is not
# negative, and is small enough to be formatted as a float.
_NAMES = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a count",
    float: "a number",
    bool: "true or false",
}


def _fits(value: Any, kind: type) -> bool:
    if kind in (int, float):
        return type(value) in (int, kind) and 0 <= value < 1e30
    return type(value) is kind


def check(value: Any, form: Any, place: str = "") -> None:
    """Raises ValueError. Further fields are allowed."""
    kind = dict if isinstance(form, Table) else form if isinstance(form, type) else type(form)
    if not _fits(value, kind):
        raise ValueError(f"{place or 'it'} must be {_NAMES[kind]}, got {describe(value)}")
    if isinstance(form, Table):
        for name, item in value.items():
            check(item, form.value, f"{place}[{describe(name)}]")
    elif isinstance(form, list):
        for i, item in enumerate(value):
            if not (isinstance(form[0], type) and _fits(item, form[0])):
                check(item, form[0], f"{place}[{i}]")
    elif isinstance(form, dict):
        for name, own in form.items():
            path = f"{place}.{name}" if place else name
            if name in value:
                check(value[name], own.value if isinstance(own, Optional) else own, path)
            elif not isinstance(own, Optional):
                raise ValueError(f"{path} is missing")
