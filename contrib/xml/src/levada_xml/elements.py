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


def _value(element: Element, lists: frozenset[str]) -> Any:
    fields: dict[str, Any] = {f"@{name}": text for name, text in element.items() if name != NIL}
    text: str | None = element.text or ""
    if not len(element):
        if not text and element.get(NIL) in ("true", "1"):
            text = None
    elif any(t and t.strip(_BLANKS) for t in (text, *(child.tail for child in element))):
        # Fields could not tell where in the text each element stood.
        text = escape(text or "") + "".join(tostring(child, "unicode") for child in element)
    else:
        children: dict[str, list[Any]] = {}
        for child in element:
            children.setdefault(child.tag, []).append(_value(child, lists))
        return fields | {k: v if len(v) > 1 or k in lists else v[0] for k, v in children.items()}
    if not fields:
        return text
    return fields if text == "" else fields | {TEXT: text}
