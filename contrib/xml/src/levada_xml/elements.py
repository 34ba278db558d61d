"""From an element to JSON-like values."""

from typing import Any
from xml.etree.ElementTree import Element, tostring
from xml.sax.saxutils import escape

NIL = "xsi:nil"
TEXT = "#text"
_BLANKS = " \t\r\n"


def record_of(element: Element, lists: frozenset[str]) -> dict[str, Any]:
    value = _value(element, lists)
    return value if isinstance(value, dict) else {TEXT: value}


def clear_blank(fields: dict[str, Any], path: str) -> None:
    """Trims the text at a path or a flattened name, and makes it null if none is left."""
    if isinstance(value := fields.get(path), str):
        fields[path] = value.strip(_BLANKS) or None
    for mark in (".", "__"):
        parent, found, rest = path.partition(mark)
        if found and isinstance(fields.get(parent), dict):
            clear_blank(fields[parent], rest)


def _value(element: Element, lists: frozenset[str]) -> Any:
    text: str | None = element.text or ""
    attributes = element.items()
    if not (attributes or len(element)):
        return text
    fields: dict[str, Any] = {f"@{name}": text for name, text in attributes if name != NIL}
    if not len(element):
        if not text and element.get(NIL) in ("true", "1"):
            text = None
    elif "".join([text or "", *[child.tail or "" for child in element]]).strip(_BLANKS):
        # Fields could not tell where in the text each element stood.
        text = escape(text or "") + "".join(tostring(child, "unicode") for child in element)
    else:
        for child in element:
            tag, value = child.tag, _value(child, lists)
            if tag not in fields:
                fields[tag] = [value] if tag in lists else value
            elif isinstance(earlier := fields[tag], list):
                earlier.append(value)
            else:
                fields[tag] = [earlier, value]
        return fields
    if not fields:
        return text
    return fields if text == "" else fields | {TEXT: text}
