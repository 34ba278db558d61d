import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_engine.jobs.placeholders import Placeholders
from tests.engine.support import api, lines, mapping, rows


def problems(path, **request):
    with pytest.raises(JobError) as raised:
        levada_engine.run(path, **request)
    return [str(p).replace(f"{Path.cwd()}{os.sep}", "") for p in raised.value.problems]


def test_all_mistakes_come_together_with_their_lines(save):
    job = save(
        "job.yaml",
        """
        erors: {max_rejects: 1}
        steps:
          - read: csv
            path: ${folder}/a.csv
            delimter: ";"
          - write: jsn
            from: cvs
    """,
    )
    found = problems(job)
    assert [problem.split(":")[0] for problem in found] == [
        "job.yaml, line 1",
        'job.yaml, line 4, step "csv"',
        'job.yaml, line 5, step "csv"',
        'job.yaml, line 6, step "jsn"',
        'job.yaml, line 7, step "jsn"',
    ]
    for problem, hint in zip(
        found, ['"errors"?', "-p folder=", '"delimiter"?', '"json"?', '"csv"?'], strict=True
    ):
        assert hint in problem


def test_a_mistake_in_one_step_hides_none_that_another_checks_for(save):
    job = save(
        "job.yaml",
        """
        steps:
          - {read: csv, path: a.csv, delimter: ";"}
          - {write: rest, url: "http://127.0.0.1:1/", mode: upsert}
          - {write: rest, url: /relative, from: nowhere}
    """,
    )
    found = "\n".join(problems(job))
    assert all(hint in found for hint in ("delimiter", "an upsert needs", "nowhere", "is relative"))


@pytest.mark.parametrize("line", ["profile: prod", "params: {unused: 1}"])
def test_a_mistake_in_a_session_has_its_line(save, line):
    save("job.yaml", "steps: [{read: csv, path: a.csv}, {write: csv, path: b.csv}]")
    (found,) = problems(save("session.yaml", f"session: job.yaml\n{line}\n"))
    assert found.startswith("session.yaml, line 2: ")


def test_a_token_from_the_environment_is_masked_in_a_path(monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "hunter2-in-path")
    source = {"read": "rest", "url": "http://127.0.0.1:1/${env:BOT_TOKEN}/a", "retries": 0}
    report = levada_engine.run({"steps": [source, {"write": "csv", "path": "a.csv"}]}, check=False)
    assert "127.0.0.1:1/***/a" in report.error


def test_an_empty_section_is_no_mistake(save):
    steps = "steps: [{read: csv, path: a.csv}, {write: csv, path: b.csv}]"
    job = save("job.yaml", f"params:\n  # day: 1\nerrors:\n{steps}")
    assert levada_engine.run(job, action="check").status == "succeeded"


def test_a_misspelt_option_exits_2_and_prints_no_secret(levada, save):
    save(
        "job.yaml",
        """
        steps:
          - read: rest
            url: http://me:hunter2-url@127.0.0.1:1/a
            auth: {type: basic, username: me, pasword: hunter2-typo}
          - {write: csv, path: a.csv}
    """,
    )
    done = levada("run", "job.yaml", "--json", "--debug", code=2)
    assert "job.yaml, line 4" in done.stderr
    assert 'Did you mean "password"?' in done.stderr
    assert "hunter2" not in done.stderr + done.stdout
    assert done.report["status"] == "failed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: []\nname: a\nname: b\n", 'line 3: "name" is given twice'),
        ("steps:\n  - {read: rest, token: ${env:hunter2}}\n", "put quotes around a placeholder"),
        ("[" * 5000, "endless nesting"),
        (
            "a: &a [x,x,x,x,x,x]\n"
            + "".join(
                f"{c}: &{c} [{f'*{p},' * 9}]\n" for p, c in zip("abcdefgh", "bcdefghi", strict=True)
            ),
            "expands",
        ),
        ("- a\n", "block of names"),
        ("steps: [{read: csv, path: a}]", "nothing uses its records"),
        ("steps: [{write: csv, path: a}]", "nothing to read from"),
        ("steps: [{transform: select, fields: a, from: select}]", "cycle"),
    ],
)
def test_a_broken_file_gets_a_clear_error(save, text, message):
    (found, *_) = problems(save("job.yaml", text))
    assert message in found
    assert "hunter2" not in found


def test_scalars_and_placeholders_reach_a_request_as_values(save, monkeypatch):
    monkeypatch.setenv("KEY", "k&y")
    with api(lambda query: [{"id": 1}]) as (url, seen):
        job = save(
            "job.yaml",
            f"""
            timezone: Asia/Tokyo
            params: {{name: x, dateMin: 2026-03-31}}
            steps:
              - read: rest
                url: {url}/users/${{name}}/(%now|%Y/%m/%d%)
                query:
                  zip: 007
                  version: 1.10
                  flag: no
                  key: ${{env:KEY}}
                  literal: $${{name}}
                  since: (%dateMin-1M|datetime%)
                  unix: (%now-1h|timestamp%)
              - {{write: json, path: out.jsonl}}
        """,
        )
        levada_engine.run(job, {"name": "a/b?c"}, now="1970-01-01T16:00:00Z")
    del seen[0]["headers"]
    assert seen == [
        {
            "path": "/users/a%2Fb%3Fc/1970/01/02",
            "zip": "007",
            "version": "1.10",
            "flag": "no",
            "key": "k&y",
            "literal": "${name}",
            "since": "2026-02-28 00:00:00",
            "unix": "54000",
        }
    ]


def test_a_parameter_is_bound_in_sql_and_takes_the_type_of_its_default(save):
    rows("CREATE TABLE t AS SELECT 5 AS qty, 'x' AS name", "in.db")
    query = "SELECT qty, ${name} AS name, typeof(${least}) AS type FROM t WHERE qty >= ${least}"
    job = mapping({"read": "sql", "url": "sqlite:///in.db", "query": query}, params={"least": 1})
    levada_engine.run(job, {"least": "2", "name": "'; DROP TABLE t; ${env:HOME}"})
    assert lines() == [{"qty": 5, "name": "'; DROP TABLE t; ${env:HOME}", "type": "integer"}]
    assert "same type" in problems(job, params={"least": "many", "name": "x"})[0]
    assert 'does not use the parameter "nme"' in problems(job, params={"name": "x", "nme": "y"})[0]
    job["steps"][0]["query"] = "SELECT '${least}'"
    assert "inside quotes" in problems(job)[0]


@pytest.mark.parametrize("test", ["IN (${ids})", "in ${ids}"])
def test_a_list_after_in_is_bound_item_by_item(test):
    rows("CREATE TABLE t AS SELECT 5 AS id UNION SELECT 6 UNION SELECT 7", "in.db")
    read = {"read": "sql", "url": "sqlite:///in.db", "table": "t", "where": f"id {test}"}
    job = mapping(read, {"transform": "filter", "where": f"id {test}"})
    levada_engine.run(job, {"ids": [5, 7]})
    assert lines() == [{"id": 5}, {"id": 7}]


def test_connections_profiles_and_sessions(save):
    for name, number in (("jobs/dev.csv", 1), ("jobs/prod.csv", 2), ("other.csv", 3)):
        save(name, f"n\n{number}\n")
    save(
        "jobs/connections.yaml",
        """
        connections:
          input: {path: dev.csv, include_file_name: true}
          unused: {path: "${env:NOT_SET}"}
        profiles:
          prod: {input: {path: prod.csv}}
    """,
    )
    job = save(
        "jobs/job.yaml",
        """
        params: {out: out}
        steps:
          - {name: source, read: csv, connection: input, include_file_name: false}
          - {write: json, path: "../${out}.jsonl"}
    """,
    )
    levada_engine.run(job)
    assert lines() == [{"n": 1}]
    levada_engine.run(save("a.yaml", "{session: jobs/job.yaml, profile: prod, params: {out: b}}"))
    assert lines("b.jsonl") == [{"n": 2}]
    levada_engine.run(save("c.yaml", "{session: jobs/job.yaml, bind: {source: {path: other.csv}}}"))
    assert lines() == [{"n": 3}]
    assert 'Did you mean "prod"?' in problems(job, profile="prd")[0]


def test_a_json_job_may_be_indented_by_tabs(save):
    save("a.csv", "n\n1\n")
    steps = '{"read": "csv", "path": "a.csv"},\n\t{"write": "json", "path": "\\ud83d\\ude00.jsonl"}'
    levada_engine.run(save("job.json", f'{{\n\t"steps": [{steps}]\n}}'))
    assert lines("😀.jsonl") == [{"n": 1}]


@given(
    st.lists(
        st.sampled_from(
            ["${", "$${", "}", "(%", "%)", "|", "now", "-9999999y", "%Y", "env:", "a", "\0"]
        ),
        max_size=9,
    )
)
def test_any_placeholder_is_filled_or_reported(pieces):
    placeholders, text = Placeholders(datetime.now(UTC)), "".join(pieces)
    filled = placeholders.fill(text)
    if placeholders.problems:
        assert filled == text
    else:
        assert filled.count("${") == text.count("$${")


def test_a_chain_of_steps_runs_up_to_its_limit():
    def chain(length):
        middle = [{"transform": "select", "fields": ["id"]}] * (length - 2)
        return {
            "steps": [{"read": "csv", "path": "in.csv"}, *middle, {"write": "csv", "path": "o.csv"}]
        }

    Path("in.csv").write_text("id\n1\n")
    assert levada_engine.run(chain(100)).written == 1
    assert "chain of more than 100 steps" in problems(chain(101))[0]
