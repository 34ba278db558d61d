"""Where ALTER commits, a step's tables get their columns before any of them gets a row.

Later it would need a second connection, and wait there for this run's rows in related tables.
"""

from levada.contract import Stream
from levada_sql import connection
from levada_sql.database import OWN_PREFIX, Table
from levada_sql.load.cloning import Source
from levada_sql.load.earlier import Earlier
from levada_sql.load.options import LoadOptions
from levada_sql.load.plan import Plan
from levada_sql.load.session import Step
from levada_toolkit.columns import match_name


def to_alter_first(step: Step, widens: bool) -> list[str]:
    """The tables that may have to change, and could not in their turn."""
    session, own = step.session, step.context.step
    engine = connection.engine_of(session.address.url)
    expected = {table: each for (of, table), each in session.survey.expected.items() if of == own}
    if engine.atomic_ddl or not engine.pipelines or len(expected) < 2:
        return []
    with session.looking() as db:
        names = {table: each.target(db) for table, each in expected.items()}
        found = db.describe_all(list(names.values()))

    def may_change(table: Table, source: Source | None) -> bool:
        if widens or not (source and (of := source.origin.definition)):
            return True
        known = [*(c.name for c in table.columns if not c.untyped), *source.origin.excluded]
        return not all(match_name(db.legal(column.name), known) for column in of.table.columns)

    return [
        given
        for given, name in names.items()
        if (table := found.get(name)) and (db.is_lone or table.parents or table.referenced)
        if may_change(table, step.cloning.sources.get(given))
    ]


def alter_first(options: LoadOptions, step: Step, stream: Stream) -> None:
    session, db = step.session, step.session.db
    name = options.target(db, stream.table)
    found = session.survey.take(db, (step.context.step, ""), name, True)
    if not (found.table and stream.schema.names) or (options.mode is None and found.filled):
        return
    plan = Plan(db, stream)
    Earlier(options, step, plan, name, found.state, found.table).extend(options.updates(found))
    # What tells a delete is not worth a new column.
    marks = [field for field in plan.targets if field.startswith(OWN_PREFIX)]
    marks += filter(None, [match_name(options.delete_when or "", list(plan.targets))])
    unwanted = {plan.targets[field].name for field in marks}
    added = [column for column in plan.added if column.name not in unwanted]
    if added or plan.widened:
        db.alter(found.table, added, plan.widened)
        step.altered[name] = added, plan.widenings
