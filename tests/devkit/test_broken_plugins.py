"""The kit catches each fault, and names the promise that it breaks."""

import pytest
from attrs import frozen

from levada import contract
from levada.options import option
from levada_devkit import conformance as kit
from tests.devkit.faulty import (
    Auths,
    NarrowWriters,
    Paginators,
    Reader,
    Readers,
    Storages,
    Transforms,
    Writers,
)
from tests.devkit.faulty_claims import (
    Appenders,
    Foreseers,
    Numberings,
    Replacers,
    Senders,
    Topics,
    Upserters,
)


def with_fault(suite, fault):
    class Faulty(suite):
        def options(self):
            return super().options() | {"fault": fault}

    return Faulty()


@pytest.mark.parametrize("suite", [Readers, Writers, Paginators, Auths, Storages, Transforms])
def test_without_a_fault_each_keeps_every_promise(suite):
    for promise in suite().promises():
        suite().test_keeps(promise)


@pytest.mark.parametrize(
    ("suite", "promises"),
    [
        (Topics, "nested many_rows incremental selections rerun"),
        (Appenders, "nested incremental rerun killed read_back update_state"),
        (Upserters, "second_load overlap"),
        (Replacers, "second_load incremental rerun"),
        (Senders, "resume killed"),
        (Numberings, "nested incremental"),
        (Foreseers, "check_upload coming_version"),
    ],
)
def test_a_true_claim_passes(suite, promises):
    for promise in promises.split():
        assert promise in suite().promises()
        suite().test_keeps(promise)


def test_a_storage_that_cannot_list_is_not_asked_to():
    @frozen
    class Blind(Storages.component):
        def find(self, context, pattern):
            return [entry for entry in super().find(context, pattern) if entry.path == pattern]

    class Suite(Storages):
        component, lists = Blind, False

    Suite().test_keeps("discard")


@pytest.mark.parametrize(
    ("suite", "fault", "promise", "seen"),
    [
        (Readers, "floats", "values", "'decimal'.*-12345678901234567890.123456789"),
        (Readers, "nulls empty text", "values", "'empty_text': expected '', found None"),
        (Readers, "drops zones", "values", "'instant'"),
        (Readers, "needs rows", "no_rows", "IndexError"),
        (Readers, "caps", "many_rows", "expected 1,200 records, found 1,000"),
        (Readers, "starts over", "resume", "expected 24 records, found 72"),
        (Readers, "skips", "resume", "expected 24 records, found 22"),
        (Readers, "checkpoints early", "resume", "expected 24 records, found 0"),
        (Readers, "opens itself", "any_storage", "No such file"),
        (Readers, "swallows", "lost_connection", "the run succeeded"),
        (Readers, "hides damage", "damage", "only 16 of 24"),
        (Writers, "rounds", "values", "'decimal'"),
        (Writers, "mends names", "values", '"quoted"'),
        (Writers, "miscounts", "values", "the report says 1$"),
        (NarrowWriters, "rounds", "misfits", "'decimal'"),
        (Writers, "keeps the last batch", "many_rows", "found 3$"),
        (Writers, "swallows", "failure", "the run succeeded"),
        (Writers, "writes at once", "failure", "expected 0 records, found 12"),
        (Writers, "writes at once", "isolation", "before the commit"),
        (Writers, "writes at once", "dry_run", "found 24"),
        (Writers, "hides a partial load", "failure", "12 records arrived; the report: 0 written"),
        (Writers, "commits on abort", "abort", "expected 0 records, found 24"),
        (Writers, "empties on abort", "abort", "expected 24 records, found 0"),
        (Writers, "writes at once", "resume", "found 36"),
        (Writers, "ignores errors", "refusal", "the run succeeded"),
        (Writers, "doubles", "repeated_commit", "found 48"),
        (Writers, "forgets", "state", "found 60"),
        (Topics, "drops arrays", "nested", "'length of array'"),
        (Topics, "has two schemas", "many_rows", "`fixed_schema`"),
        (Topics, "groups by nothing", "many_rows", "`cursor_per` names shop"),
        (Topics, "hides its fields", "many_rows", "`is_one_table`"),
        (Topics, "has no zone", "many_rows", "Horizon"),
        (Topics, "excludes the cursor", "incremental", "expected 8 records, found 7"),
        (Topics, "never ends", "incremental", "expected 8 records, found 7"),
        (Topics, "caches", "incremental", "next run, expected 8 records, found 0"),
        (Topics, "omits the topic", "selections", "both select"),
        (Topics, "consumes", "rerun", "expected 24 records, found 12"),
        (Topics, "has one version", "rerun", "versions are still"),
        (Appenders, "prints arrays", "nested", "'length of array'"),
        (Appenders, "is not repeatable", "second_load", "`repeatable`, expected 12 .* found 24"),
        (Upserters, "keeps the old version", "second_load", "`upserts`, record 1"),
        (Appenders, "replaces", "incremental", "`overwrites`.*expected 24 records, found 12"),
        (Appenders, "replaces", "rerun", "is missing, expected 24 records, found 12"),
        (Appenders, "takes all again", "rerun", "is all, expected 24 records, found 36"),
        (Appenders, "takes a lock", "killed", "File exists"),
        (Writers, "writes at once", "killed", "mid-stream, expected 0 records, found 12"),
        (Upserters, "looks too early", "overlap", "expected 24 records, found 48"),
        (Appenders, "reads a sample", "read_back", "expected 24 records, found 31"),
        (Appenders, "swaps blindly", "update_state", "2 runs added 1, and the state is 1"),
        (Senders, "logs nothing", "resume", "found 36"),
        (Senders, "logs afterwards", "killed", "found 48"),
        (Senders, "doubles what is resent", "killed", "found 48"),
        (Numberings, "drops arrays", "nested", "'length of array'"),
        (Numberings, "says row", "incremental", "is row, .* 12 records are missing"),
        (Numberings, "counts all", "incremental", "is table, .* 12 records are missing"),
        (Foreseers, "fears every file", "check_upload", "it exists"),
        (Foreseers, "guesses", "coming_version", "foretold 0"),
        (Paginators, "stops at the first", "all_pages", "found 3$"),
        (Paginators, "stops when short", "capped_pages", "expected 7 records, found 2"),
        (Paginators, "stops when short", "short_page", "expected 8 records, found 5"),
        (Paginators, "stops when empty", "empty_page", "expected 6 records, found 3"),
        (Paginators, "stops at a repeat", "loop", "the run succeeded"),
        (Paginators, "keeps state", "resume", "the run failed"),
        (Auths, "drops the body", "every_page", "body was changed"),
        (Auths, "never renews", "expiry", "401"),
        (Auths, "always logs in", "one_login", "6 times"),
        (Auths, "hammers", "refusal", "20 times"),
        (Storages, "translates", "bytes", "257 bytes"),
        (Storages, "matches by prefix", "find", "inner/e.csv"),
        (Storages, "has one version", "version", "kept the version 1"),
        (Storages, "writes in place", "isolation", "before `publish`"),
        (Storages, "writes in place", "discard", r"holds \[\]"),
        (Storages, "publishes once", "repeated_publish", "it exists"),
        (Storages, "ignores errors", "refusal", "the run succeeded"),
        (Storages, "races", "if_absent", "succeeded too"),
        (Storages, "appends", "overwrite", "old and longnew"),
        (Storages, "removes once", "remove", "No such file"),
        (Transforms, "expects types", "text_source", "TypeError"),
        (Transforms, "expects types", "json_source", "TypeError"),
        (Transforms, "counts by batch", "many_rows", "records"),
        (Transforms, "drops silently", "counts", "12 passed, 0 rejected and 0 filtered"),
        (Transforms, "needs its field", "no_fields", "KeyError"),
        (Transforms, "swallows", "failure", "the run succeeded"),
    ],
)
def test_a_fault_is_caught_and_its_promise_named(suite, fault, promise, seen):
    with pytest.raises(kit.Broken, match=rf'broke the promise "{promise}" \(.+\)\nSeen: .*{seen}'):
        with_fault(suite, fault).test_keeps(promise)


@pytest.mark.parametrize(
    ("suite", "fault", "promise", "place"),
    [
        (Readers, "prints", "values", "standard output"),
        (Readers, "encodes", "values", "the report"),
        (Readers, "stores", "values", "plugins/login"),
        (Auths, "bares its token", "echo", "the report"),
    ],
)
def test_a_leak_is_caught_and_its_place_named(suite, fault, promise, place):
    with pytest.raises(kit.Broken, match=f'the promise "secrets" .*\nSeen: .*{place}'):
        with_fault(suite, fault).test_keeps(promise)


@frozen
class PlainPassword(contract.Auth):
    """Would print its password."""

    password: str = option(help="The password.")


@frozen
class NoHelp(contract.Auth):
    """Has an option that nothing explains."""

    realm: str = ""


@frozen
class NoSummary(contract.Auth):
    pass


class NotFrozen(contract.Auth):
    """Its options would be ignored."""


@pytest.mark.parametrize(
    ("component", "seen"),
    [
        (PlainPassword, "`password` is a str"),
        (NoHelp, "`realm` is not declared"),
        (NoSummary, "no docstring"),
        (NotFrozen, "@frozen"),
        (Reader, "no subclass of Auth"),
    ],
)
def test_a_bad_declaration_is_caught(component, seen):
    suite = type("Suite", (kit.AuthSuite,), {"component": component})
    with pytest.raises(
        kit.Broken, match=f'{component.__name__} broke the promise "options"(?s:.*){seen}'
    ):
        suite().test_keeps("options")


def test_a_misspelt_waiver_or_kind_is_refused():
    with pytest.raises(ValueError, match="no promise lop"):
        type("Suite", (Paginators,), {"waived": {"lop": "A reason."}})().promises()
    with pytest.raises(ValueError, match="decimals is not in"):
        type("Suite", (Readers,), {"cannot_hold": {"decimals"}})().test_keeps("values")
