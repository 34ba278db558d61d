"""Finds the staged rows that a table refuses by a loop in the server, not by round trips."""

from collections.abc import Callable, Sequence

from levada_sql.database import ROW, Database, Refuse, bind

ALLOWED = """SELECT 1 FROM pg_language
    WHERE lanname = 'plpgsql' AND has_language_privilege(oid, 'USAGE')"""
_MOST_REFUSALS = 2000  # In one call, so that a run past its limit of rejects ends soon.
# A range grows while it is taken, and shrinks to one row where it is not.
_LOOP = """<<_levada>> DECLARE
    _start bigint := {start}; _stop bigint; _size bigint := 1; _changed bigint;
    _totals bigint[] := array_fill(0, ARRAY[{count}]); _before bigint[];
    _refusals json[] := '{{}}'; _detail text;
BEGIN
    WHILE _levada._start < {stop} AND cardinality(_refusals) < {most} LOOP
        _stop := least(_start + _size, {stop}); _before := _totals;
        BEGIN
            {statements}
            _start := _stop; _size := least(_size * 2, {stop});
        EXCEPTION WHEN data_exception OR integrity_constraint_violation OR raise_exception
            OR with_check_option_violation OR program_limit_exceeded THEN
            _totals := _before; _size := (_stop - _start + 1) / 2;
            IF _stop - _start = 1 THEN
                GET STACKED DIAGNOSTICS _detail = PG_EXCEPTION_DETAIL;
                _refusals := _refusals || json_build_array(_start, SQLERRM, _detail);
                _start := _stop;
            END IF;
        END;
    END LOOP;
    PERFORM set_config('levada.sifted', json_build_array(_start, _totals, _refusals)::text, true);
END"""
_STEP = "{}; GET DIAGNOSTICS _changed = ROW_COUNT; _totals[{n}] := _totals[{n}] + _changed;"


def sentences(*parts: str | None) -> str:
    return ". ".join(part.rstrip(".?")[:500] for part in parts if part) + "."


def sift(
    db: Database, statements: Callable[[str], Sequence[str]], rows: range, refuse: Refuse
) -> list[int]:
    within = f"s.{ROW} >= _levada._start AND s.{ROW} < _levada._stop"
    steps = [_STEP.format(each, n=n) for n, each in enumerate(statements(within), 1)]
    start, totals = rows.start, [0] * len(steps)
    while start < rows.stop:
        loop = _LOOP.format(
            start=start,
            stop=rows.stop,
            count=len(steps),
            most=_MOST_REFUSALS,
            statements="\n".join(steps),
        )
        db.execute("DO ", bind(loop))
        (((start, changed, refusals),),) = db.rows("SELECT current_setting('levada.sifted')::json")
        totals = [total + more for total, more in zip(totals, changed, strict=True)]
        refuse({row: sentences(*said) for row, *said in refusals})
    return totals
