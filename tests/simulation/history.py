"""One job through many nights. Each method is something that happens; a run is judged at once."""

import itertools
import json
import operator
import re
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from functools import cached_property, reduce
from pathlib import Path
from unittest.mock import patch

from tests import servers
from tests.simulation import api, machines
from tests.simulation.machines import Call, Elsewhere
from tests.simulation.model import Model
from tests.simulation.setups import DELETING
from tests.simulation.sources import SOURCES, WHERE
from tests.simulation.targets import TARGETS, Rest
from tests.simulation.world import HOUR, World

RIVAL_SECONDS = 0.25  # After that it is waiting for a lock, or the two go on side by side.


class Services(ExitStack):
    """Shared by all histories. `tally` counts what has happened in them."""

    def __init__(self):
        super().__init__()
        self.api, self.tally, self._databases = self.enter_context(api.serving()), Counter(), {}

    @cached_property
    def postgresql(self):
        return self.enter_context(servers.postgres(settings=["wal_level=logical"]))

    def emptied(self, name):
        """A database's URL, and a connection to it."""
        if name not in self._databases:
            url = self.postgresql.database()
            self._databases[name] = url, self.enter_context(self.postgresql.connect(url))
        self._databases[name][1].execute("drop table if exists source, t, _levada_state")
        return self._databases[name]


class History(ExitStack):
    def __init__(self, setup, services, without=""):
        super().__init__()
        self.setup, self._tally, self._without = setup, services.tally, without
        self._folder = folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._world = World(setup)
        services.api.clock = lambda: self._world.now
        source = SOURCES[setup.source](self._world, folder, services)
        self._source = self.enter_context(closing(source))
        self._models = [
            Model(TARGETS[kind](name, setup, folder, services), setup)
            for name, kind in zip(("first", "second"), setup.targets, strict=False)
        ]
        self._apis = [model.target for model in self._models if isinstance(model.target, Rest)]
        # An API holds no state, and a file only that of an incremental load.
        stateless = self._apis or (setup.mode == "full append" and "files" in setup.targets)
        self._needs_its_home = setup.state == "home" and bool(stateless)
        self._edits, self._home, self._skew, self._name = set(), 0, 0, 0
        self._edits_at_start = {}  # Of the load that each region has under way.
        self._unfinished = defaultdict(list)  # For each region, what such calls were shown.
        self._last_region, self._edits_then = None, set()  # As of the last run that was killed.
        self._in_doubt = set()  # The regions for which an API may have left one.
        self._may_ask = self._was_reset = self._just_arrived = False

    def insert(self, region, count, ahead):
        self._world.records += [self._world.new(region, ahead) for _ in range(count)]

    def insert_equal(self):
        self._world.repeat_last()

    def update(self, which):
        self._world.update(which)

    def delete(self, which):
        self._world.delete(which)

    def begin(self, region):
        """A transaction stays open, and a later one commits."""
        self._world.uncommitted.append(record := self._world.new(region))
        self._source.begin(record)
        self.pass_time(1, 0)
        self.insert(region, 1, 0)

    def commit(self, is_due=lambda record: True):
        for record in list(filter(is_due, self._world.uncommitted)):
            self._world.uncommitted.remove(record)
            self._world.records.append(record)
            self._source.commit(record)

    def pass_time(self, seconds, ids):
        if not self._source.names_its_transactions:
            self.commit(lambda record: self._world.is_overdue(record, seconds, ids))
        self._world.pass_time(seconds, ids)

    def set_machine_clock(self, skew):
        self._skew = max(min(skew, 0), -HOUR) if self.setup.postdates else skew

    def reset_source(self):
        """It is emptied, and its ids start again."""
        setup = self.setup
        if setup.mode in ("append", "upsert") and setup.cursor == "id":
            self.commit()
            self._world.reset()
            self._may_ask = True
            self._was_reset = self.setup.source != "files"  # A file is known by its records.

    def disturb_files(self, how):
        self._source.disturb(how)

    def edit(self, what):
        if what == "file" and self._just_arrived:  # With another edit, it would be another job.
            return
        self._edits ^= {what} - (self._edits & {"host"})  # A server that has moved stays there.
        self._may_ask |= what in ("filter", "host")

    def lose_home(self):
        if not self._needs_its_home and not self._just_arrived:
            self._home += 1
            self._tally["lost homes"] += 1

    def run(self, region, resume=False):
        """With no fault, it succeeds, or names the command after which it does."""
        for attempt in itertools.count():
            call = self._call(region, resume and not attempt)
            ending = self._judged(call, lambda call=call: [machines.run(call)])[0]
            if ending.code == 0 and not call.resume:
                break
            assert attempt < 5 and (call.resume or self._follow(call, ending)), ending.error
        self._in_doubt.discard(call.region)

    def run_twice(self, region):
        self.run(region)
        if self.setup.is_incremental:
            call = self._call(region)
            (ending,) = self._judged(call, lambda: [machines.run(call)])
            assert (ending.code, ending.report.written) == (0, 0), "nothing was new"

    def run_failing(self, region, moment):
        self._broken(region, lambda call: [machines.run(call, moment, machines.fail)])

    def run_killed(self, region, moment):
        self._broken(region, lambda call: [Elsewhere(call, moment, machines.die).ending()])

    def run_refused(self, region, nth, stores, status):
        """An API fails at its nth request."""
        numbers, api = itertools.count(1), self._apis[-1] if self._apis else self._source

        def refused(call):
            with patch.object(
                api, "answer", lambda: (stores, status) if next(numbers) == nth else (True, 200)
            ):
                return [machines.run(call)]

        self._broken(region, refused)

    def run_while_updating(self, region, updates):
        updates, call, states = list(updates), self._call(region), [list(self._world.records)]

        def answer():
            if updates:
                self._world.pass_time(1, 0)
                self._world.update(updates.pop())
                states.append(list(self._world.records))
                self._unfinished[call.region] += self._world.readings(call.region, states)
            return True, 200

        with patch.object(self._source, "answer", answer):
            self._judged(call, lambda: [machines.run(call)])

    def run_with_rival(self, region, moment, shares_home):
        """A second call begins in the middle of the first."""

        def both(call):
            rivals, same = [], shares_home or self._needs_its_home
            other = call if same else call._replace(home=tempfile.mkdtemp(dir=self._folder))
            # A missing rule shows only if the rival gets ahead, which takes long on a busy machine.
            patience = RIVAL_SECONDS * (12 if call.without and not same else 1)

            def start():
                rivals.append(Elsewhere(other))
                rivals[0].wait(patience)

            endings = [machines.run(call, moment, start), *(rival.ending() for rival in rivals)]
            self._tally["races"] += len(rivals)
            return endings

        if self.setup.mode != "full append":  # There, each call may be a load of its own.
            self._broken(region, both)

    def end(self):
        self.commit()
        self.run_twice("all")

    def _broken(self, region, calls):
        if self._in_doubt:  # `resolve` says the same of all doubts, so there is one at a time.
            self.run(min(self._in_doubt))
        call = self._call(region)
        endings = self._judged(call, lambda: calls(call))
        # Even with a key, a request cannot be sent again once one of its records has changed.
        if self._apis and self.setup.appends and any(ending.code != 0 for ending in endings):
            self._in_doubt.add(call.region)

    def _judged(self, call, calls):
        self._source.show()
        shown = self._unfinished[call.region]
        first = 0 if call.resume else len(shown)
        if not shown:
            self._edits_at_start[call.region] = set(self._edits)
        shown.append(self._world.rows(call.region))
        endings = calls()
        surely, possibly = (reduce(op, shown[first:]) for op in (operator.and_, operator.or_))
        for model in self._models:
            before = model.held
            model.judge(call.region, surely, possibly, endings)
            if self.setup.mode in DELETING:
                selection = call.region, "filter" in self._edits, "host" in self._edits
                is_whole = not call.resume and any(ending.code == 0 for ending in endings)
                model.judge_deletes(selection, before, self._world.rows("all"), possibly, is_whole)
        if any(ending.code == 0 for ending in endings):
            shown.clear()
            self._source.has_been_read = True
        # Whether a whole load that has arrived was reported is known only in its home.
        self._just_arrived = self.setup.mode == "full append" and any(self._unfinished.values())
        if any(ending.code is None for ending in endings):
            self._edits_then = set(self._edits)
        self._tally.update({0: "successes", None: "kills"}.get(e.code, "failures") for e in endings)
        return endings

    def _follow(self, call, ending):
        """Does what the message says, as a user would who has looked at source and target."""
        if "for another selection. Run that one again" in ending.error:
            self.run(min(self._in_doubt - {call.region}))
            return True
        if "Undo any edit of the job" in ending.error and self._edits != self._edits_then:
            self._edits = set(self._edits_then)
            return True
        if "Undo the change" in ending.error and self._edits != self._edits_at_start[call.region]:
            self._edits = set(self._edits_at_start[call.region])
            return True
        if "`similar_files: same`" in ending.error and self.setup.renames:
            self._tally["similar files"] += 1
            self._edits.add("similar")
            return True
        if "`delete_scope: feed`" in ending.error and self._may_ask:
            self._edits.add("scope")
            return True
        if named := re.search(r"levada resolve (\S+) --delivered", ending.error):
            rows = self._world.rows(call.region)
            has_all = not any(model.lacks(call.region, rows) for model in self._models)
            machines.settle(call, named[1], has_all)
            self._tally["resolved"] += 1
            return bool(self._in_doubt)
        if not (self._may_ask and "levada state adopt" in ending.error):
            return False
        if self._was_reset:
            self._name += 1
        else:
            machines.adopt(call)
        self._tally["adopted or named"] += 1
        return True

    def _call(self, region, resume=False):
        is_one = self.setup.selects_by == "nothing" or self.setup.source == "capture"  # One slot.
        region = "all" if self.setup.mode == "sum" or is_one else region
        file = self._folder / ("moved.json" if "file" in self._edits else "job.json")
        file.write_text(json.dumps(self._job()))
        # To resume a run that had committed does not undo what has replaced its rows since.
        is_latest = self.setup.appends or region == self._last_region
        resume, self._last_region = resume and is_latest and bool(self._unfinished[region]), region
        home, clock = str(self._folder / f"home{self._home}"), self._world.now + self._skew
        return Call(str(file), region, home, clock, resume, self._without)

    def _job(self):
        setup, edits, suffix = self.setup, self._edits, "_b" * ("names" in self._edits)
        reader = self._source.reader(edits) | {"name": f"source{suffix}"}
        reader |= {"keys": ["id"]} if setup.keyed else {}
        if setup.is_incremental:
            reader["incremental"] = self._source.incremental
            if self._name:
                reader["incremental"] = self._source.incremental | {"name": f"feed {self._name}"}
        steps = [reader]
        if setup.selects_by == "filter":
            steps.append(
                {"transform": "filter", "where": WHERE + " and id > 0" * ("filter" in edits)}
            )
        if setup.mode == "sum":
            steps[-1] = steps[-1] | {"name": "orders"}
            query = "select day as id, 'sum' as name, sum(v::int) as v from orders group by day"
            steps.append({"transform": "sql", "query": query})
        scope = {"delete_scope": "feed"} if "scope" in edits else {}
        steps += [
            m.target.writer() | {"name": m.target.name + suffix} | scope for m in self._models
        ]
        states = {
            "folder": f"{self._folder}/state",
            "database": f"sqlite:///{self._folder}/state.db",
        }
        state = {"state": states[setup.state]} if setup.state in states else {}
        return {"params": {"region": "all"}, "steps": steps} | state
