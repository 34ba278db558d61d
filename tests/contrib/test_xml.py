import io
import tracemalloc
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levada.errors import LevadaError
from levada_devkit.conformance import serving
from levada_xml import reader, scanner
from tests.contrib.helper import loaded

XSI = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance"'


def read(text, **options):
    Path("in.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return loaded({"read": "xml", "path": "in.xml", **options})


def decoded(file, **options):
    return reader.XmlReader(path="in.xml", **options).decode(None, file, "in.xml")


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ('<r id="007"><id>8</id></r>', {"@id": "007", "id": "8"}),
        ("<r>\n <a><b> x </b></a>\n</r>", {"a": {"b": " x "}}),
        ("<r><a>1</a><a>2</a></r>", {"a": ["1", "2"]}),
        (f'<r {XSI}><a/><b i:nil="true"/></r>', {"a": "", "b": None}),
        ('<r><a unit="kg">1.50</a></r>', {"a": {"@unit": "kg", "#text": "1.50"}}),
        ("<r><a><![CDATA[<&>]]>&#x1F600;&amp;<!-- no --></a></r>", {"a": "<&>😀&"}),
        ("<r><a>a &lt; <b>b</b> c</a></r>", {"a": "a &lt; <b>b</b> c"}),
        ('<r xmlns="urn:a" xmlns:p="urn:p"><a>1</a><p:a>2</p:a></r>', {"a": "1", "p:a": "2"}),
        ("<r>alone</r>", {"#text": "alone"}),
    ],
)
def test_an_element_becomes_a_record(record, expected):
    assert read(f"<all>{record}</all>") == [expected]


@pytest.mark.parametrize(
    ("records", "ids"), [("o", ["1", "2"]), ("new/o", ["1"]), ("/all/old/o", ["2"])]
)
def test_records_chooses_the_elements(records, ids):
    text = '<all><title>t</title><new><o id="1"/></new><old><o id="2"/></old></all>'
    assert [record["@id"] for record in read(text, records=records)] == ids


def test_lists_gives_one_item_the_shape_of_several():
    text = "<all><o><i>1</i></o><o><i>2</i><i>3</i></o></all>"
    assert read(text, lists="i") == [{"i": ["1"]}, {"i": ["2", "3"]}]


def test_an_empty_element_is_null_under_a_type_that_has_no_empty_value():
    text = "<all><o><n/><a><n>\n 3\n</n></a><t/></o></all>"
    types = {"n": "integer", "a.n": "integer", "t": "text"}
    assert read(text, types=types) == [{"n": None, "a": {"n": 3}, "t": ""}]


@pytest.mark.parametrize("label", ["utf8", "utf-16"])
def test_utf8_is_read_under_the_labels_that_programs_give_it(label):
    assert read(f'<?xml version="1.0" encoding="{label}"?><all><r a="é"/></all>') == [{"@a": "é"}]


def test_an_empty_parent_is_no_records():
    assert read("<all><title>t</title><orders/></all>", records="orders/order") == []


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1", "windows-1252"])
def test_the_declared_encoding_is_used(encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?><all><r a="größe"/></all>'
    assert read(text.encode(encoding)) == [{"@a": "größe"}]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("<all><r/>\n<r></all>", {}, "in.xml, line 2: not well-formed XML: mismatched tag"),
        ("", {}, "in.xml is empty"),
        ("<Error>denied</Error>", {}, "its root <Error> holds only text"),
        ('<all xmlns:a="u" xmlns:b="u"><b:r/><a:r/></all>', {"records": "a:r"}, "same element"),
        ("<all><title/><r/></all>", {}, "both <title> and <r>"),
        ("<all><order/></all>", {"records": "ordr"}, 'no element "ordr".*/all/order'),
        ("<all><order/></all>", {"records": "al/order"}, "no element"),
        ("<all/>", {"records": "a//b"}, "records: expected element names"),
        ("<a>" * 300, {}, "nested more than 200"),
        ('<?xml version="1.0" encoding="Shift_JIS"?><a/>', {}, "Convert the file to UTF-8"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><a><r>&x;</r></a>', {}, "has a DTD"),
        ("<a>\n<r n='1'/>\n<r n='x'/></a>", {"types": {"@n": "integer"}}, "in.xml, line 3"),
    ],
)
def test_bad_input_is_explained(text, options, message):
    with pytest.raises(LevadaError, match=message):
        read(text, **options)


def test_no_external_entity_or_dtd_is_fetched():
    Path("private.txt").write_text("private words")
    with serving(lambda _: None) as server:
        for doctype in (
            f'[<!ENTITY x SYSTEM "{Path("private.txt").absolute().as_uri()}">]',
            f'[<!ENTITY x SYSTEM "{server.url}/x">]',
            f'SYSTEM "{server.url}/a.dtd"',
        ):
            with pytest.raises(LevadaError, match="has a DTD"):
                read(f"<!DOCTYPE a {doctype}><a><r>&x;</r></a>")
    assert not server.requests


@pytest.mark.parametrize("start", ["<a><r>", "<a><r b='"])
def test_a_record_past_the_limit_is_refused(start, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_RECORD_MB", 1)
    with pytest.raises(LevadaError, match="larger than 1 MB"):
        read(start + "x" * 3_000_000)


def test_memory_does_not_grow_with_the_file():
    file = io.BytesIO(b"<a>" + (b"<r>" + b"x" * 10_000 + b"</r>") * 3000 + b"</a>")
    tracemalloc.start()
    try:
        assert sum(len(batch.records) for batch in decoded(file)) == 3000
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@given(
    st.lists(st.text(st.characters(categories=["L", "P", "S", "Zs"]) | st.just("\n"))),
    st.integers(1, 9),
)
def test_any_text_survives_any_cut_into_pieces(texts, size):
    class Dripping(io.BytesIO):
        def read(self, _):
            return super().read(size)

    rows = "".join(f"<r a={quoteattr(text)}><b>{escape(text)}</b></r>" for text in texts)
    batches = decoded(Dripping(f"<all>{rows}</all>".encode()))
    assert [r for batch in batches for r in batch.records] == [{"@a": t, "b": t} for t in texts]
