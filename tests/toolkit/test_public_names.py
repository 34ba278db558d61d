"""The toolkit's public names are a promise to plugins, so they change only on purpose."""

import ast
import pkgutil
import re
from importlib import import_module

import pytest

import levada_engine
import levada_toolkit
from levada_devkit.conformance.suite import standing_in
from levada_devkit.toolkit_reference import reference
from tests.bench.measure import ROOT
from tests.devkit.helper import blocks

PUBLIC = {
    "binary": "from_base64 from_hex to_hex",
    "bookmarks": "Bookmark BookmarkReader",
    "capture": """COMMITTED_AT LSN OWN_FIELDS SEQUENCE UNCHANGED CaptureReader Captured Demand
        Place Subscription Want""",
    "columns": """MAX_CELLS MAX_COLUMNS NUMBER_BITS POSITION Column Meta Profile batch_of
        columns_of data_columns
        distinct_names empty_batch is_settled json_field kind_of kind_of_type marked
        match_name meta_of row_groups source_key text_field""",
    "dates": "ISO parse ticks_of with_infinity without_spare_zeros",
    "deletes": """CHANGE DELETE FEW_DELETES ChangeReader Deletes DeletingWriter
        KeyScanReader Proof RowFilter deletes_of""",
    "direct": "ARROW CSV Blocks DirectReader DirectWriter Encoded Restart allow_changes "
    "await_types confirm_types keep_rows",
    "file_reader": """FILE_NAME MAX_RECORD_BYTES EmptyFile FileReader FolderFilter TextWindow
        archive_members codec_of compression_of count_lines data_files decompressed extension_of
        files_within limit_expansion unpacked_name""",
    "file_writer": """PART STANDARD_OUTPUT TABLE TIME_AS_TEXT UUID FileWriter Publication
        StateFolder TypedFiles""",
    "fit": "OWN_TYPE Fitted declare fit",
    "foreign": "RangeIndex UnknownType interpreted pandas_metadata range_index with_leaves",
    "forms": """SEPARATOR absent_rows arranged as_json as_text as_typed children_of flat_paths
        flatten in_gaps is_expanded is_simple native_json native_text number_json object_names
        present present_column simplified typed_field unexpanded value_text whole
        without_exponents""",
    "globs": "Glob is_pattern",
    "header": "Header Row find_header is_value kind_of names_of_values",
    "http": """LOGGED_AS Certificate HttpClient Lost Replay TimedOut TooLarge Unreached Unsendable
        asked_wait content_of error_for is_rate_limit same_origin""",
    "json": """Shredder SyntaxFault advice_at as_array begins column_names encode from_pieces
        has_repeated_key hide_lone_surrogates is_open items_of lone_surrogate member_named
        members_of named_rows objects owners_of python_batch python_column quote syntax_fault
        valid_json value_texts without_nulls""",
    "installed": "claims component kinds",
    "lookahead": "LookaheadReader LookaheadWriter TableByTableWriter",
    "logs": "Facts Kind log message_of observers place timed working_for",
    "machine": "cores memory_mb",
    "lake": """MARK_BITS Commit Conflict Draft Files LakeReader LakeWriter Version Written
        batches_of file_name flat_name is_own_file partition_folders place_of reshaped""",
    "locks": "Lock",
    "matching": "index_in is_in unique",
    "memory": "gauge give_back small_pages",
    "modes": "TableMaker TableReplacer check_mode refuse_empty refuse_rows",
    "nesting": "COLUMN_KEYS FLATTENED_HELP Nesting with_keys",
    "naming": "FIELDS Naming has_suffix",
    "nonfinite": "LONGEST quoted quoted_texts",
    "object_store": "Address Client Fault ObjectStore Probe Put Stored is_under",
    "options": "build given_options members options_of override",
    "paths": "Steps decode find find_raw member steps_of walk",
    "patterns": "lazy",
    "projection": "Projection keeping_absence lacks needed_columns split_rows with_types without",
    "replicas": "Action Change Changes Plan Replica Wanted replica_of",
    "retry": "Deadline Transient is_transient_status retrying",
    "schema": "any_of class_schema components default_of type_schema",
    "secrets": "LEFT_OUT_OF_KEYS hide is_secret_name mask mask_in_address only_these",
    "server_csv": "cells_of",
    "settle": "Settler figure_kinds inspect shred",
    "streams": "CHUNK_BYTES file_of scratch_file",
    "strings": """FORMULA are_empty around cast_or_null concatenated containing content
        content_buffer each is_utf8 joined only rewritten shapes side_by_side where
        without_final_zeros""",
    "table_reader": "COMMENT LAST_ROWS Block Table TableReader column_of letters_of",
    "text": "Comment Text Value literal",
    "threads": "ahead in_background ordered_map to_its_end usual_workers work_seconds",
    "values": "Body Location Pairs Sql Url duration_of guard json_value scheme_of zone_named",
}


def test_the_list_is_as_pinned():
    tops = (each.name for each in pkgutil.iter_modules(levada_toolkit.__path__))
    found = {top: getattr(import_module(f"levada_toolkit.{top}"), "__all__", None) for top in tops}
    private = dict.fromkeys(["datasets", "files", "lakes", "objects", "twins"])
    assert found == {top: names.split() for top, names in PUBLIC.items()} | private


def private_uses(source):
    """The private names that it imports from the toolkit, or takes from one of its modules."""
    tree, modules, used = ast.parse(source), {}, set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            for alias in node.names:
                whole = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
                used.add(whole)
                modules[alias.asname or alias.name] = whole
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (base := modules.get(ast.unparse(node.value))):
            used.add(f"{base}.{node.attr}" if base.count(".") < 2 else base)
    public = {f"{top}.{name}" for top, names in PUBLIC.items() for name in names.split()}
    ours = (name.partition(".")[2] for name in used if name.startswith("levada_toolkit."))
    return sorted(set(ours) - public - set(PUBLIC) - {"__path__"})


def test_plugins_use_only_public_names():
    files = [*ROOT.glob("plugins/*/src/**/*.py"), *ROOT.glob("contrib/*/src/**/*.py")]
    sources = {f: f.read_text("utf-8") for f in files if "levada_toolkit" not in f.parts}
    for template in ROOT.glob("plugins/devkit/src/**/*.py.txt"):
        imports = re.findall(r"^from levada_toolkit.*", template.read_text("utf-8"), re.MULTILINE)
        sources[template] = "\n".join(imports)
    assert len(sources) > 200
    assert {f: names for f, text in sources.items() if (names := private_uses(text))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from levada_toolkit.settle import MAX_FLATTENED_KEYS",
        "from levada_toolkit.json.text import encode",
        "def f():\n    from levada_toolkit import settle as s\n    s.Rank",
        "import levada_toolkit.settle\nlevada_toolkit.settle.Rank",
    ],
)
def test_a_private_use_is_found(source):
    assert len(private_uses(source)) == 1


def test_the_reference_is_not_stale():
    is_fresh = (ROOT / "docs/toolkit.md").read_text("utf-8") == reference()
    assert is_fresh, "run: python -m levada_devkit.toolkit_reference docs/toolkit.md"


def test_the_examples_of_the_column_model_run():
    examples, names = "\n".join(blocks(ROOT / "docs/columns.md", "python")), {"__name__": __name__}
    exec(examples, names)
    assert private_uses(examples) == []
    steps = [{"read": "prices", "types": {"price": "integer"}}, {"write": "csv", "path": "out.csv"}]
    with standing_in("reader", "prices", names["Prices"]):
        report = levada_engine.run({"steps": steps}, check=False)
    assert report.error.startswith("price list, line 9") and "1.50" in report.error
