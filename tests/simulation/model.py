"""What one target should hold, given all that its source has shown."""

from collections import Counter, defaultdict


def _ids(rows):
    return {row[0] for row in rows}


class Model:
    def __init__(self, target, setup):
        self.target, self._mode = target, setup.mode
        self.held = Counter()
        self._offered = Counter()  # Every row that any call could have seen.
        self._arrived = defaultdict(Counter)  # In each region's unfinished load.
        self._claimed = defaultdict(set)  # The ids that each selection may have had last.
        self._may_publish = False  # A file that a broken run had committed appears with the next.

    def lacks(self, region, rows):
        return rows - (self._arrived[region] if self._mode == "full append" else self.held)

    def judge(self, region, surely, possibly, endings):
        """Of the source's rows, the calls have `surely` met some and `possibly` more."""
        before, after = self.held, self.target.rows()
        added, removed = after - before, before - after
        self.held, self._offered = after, self._offered | possibly
        succeeded = any(ending.code == 0 for ending in endings)
        if self._mode == "full append":
            # A file that an unfinished load has left is written anew.
            rewritten = removed & self._arrived[region] if self.target.is_file else Counter()
            load = self._arrived[region] = self._arrived[region] + added - rewritten
            removed -= rewritten
            assert not added or not (again := added & (load - possibly)), f"again: {again}"
        elif self._mode == "append":
            assert not (doubled := after - self._offered), f"doubled: {doubled}"
        else:
            assert not (stale := added - possibly), f"stale: {stale}"
        if self._mode.endswith("append"):
            assert not removed, f"removed: {removed}"
        elif self._mode == "full replace":
            assert not (succeeded or added) or not (left := after - possibly), f"left: {left}"
        if not self._mode.endswith("append"):
            assert len({row[0] for row in after}) == after.total(), f"a key twice: {after}"
        if succeeded or (self.target.is_atomic and after != before and not self._may_publish):
            assert not (missing := self.lacks(region, surely)), f"missing: {missing}"
        if succeeded:
            self._arrived.pop(region, None)
        if len(endings) == 1 and endings[0].report and not self._may_publish:
            self._check_report(endings[0].report, added, removed)
        self._may_publish = self.target.is_file and not succeeded

    def judge_deletes(self, selection, before, alive, possibly, is_whole):
        """After `judge`. No row goes that the source has, and none stays that no selection has."""
        held = _ids(self.held)
        assert not (lost := (_ids(before) - held) & _ids(alive)), f"deleted: {lost}"
        self._claimed[selection] = _ids(possibly) | (
            set() if is_whole else self._claimed[selection]
        )
        assert not (left := held.difference(*self._claimed.values())), f"left: {left}"

    def _check_report(self, report, added, removed):
        step = next(step for step in report.steps if step.name.startswith(self.target.name))
        assert step.outcome != "unchanged" or not (added or removed), "it says: unchanged"
        is_counted = step.written >= added.total()
        assert is_counted or step.outcome == "in doubt", f"it says: {step.written} written"
