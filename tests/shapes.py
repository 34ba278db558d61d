"""Nights of upserts whose fields change their shape, and a plain model of what the rows keep."""

import json
import random
import re

# Keys with the keys that they may hold. Those of ALIKE come together on the first night.
ALIKE = {
    "a": {"b": {"d": {}}, "B": {}, "b__d": {}, "c": {}},
    "A": {"b": {}},
    "a__b": {"d": {}, "e": {}},
    "s": {},
    "s ": {"x": {}},
}
LATER = {
    "S_2": {},
    "a__b_2": {},
    "a__z": {"y": {}},
    "o": {"t": {"u": {}}, "t__c": {}, "_id": {}, "__typename": {}},
    "o_": {"n": {}},
    "o__t__k": {},
}
# No field has both parts and namesakes, which a table without state could not tell apart.
UNRECORDED = {
    "a": {"b": {"s": {}}},
    "p": {"c": {}, "r": {}, "_id": {}},
    "k": {},
    "k__c": {},
    "k__r": {"n": {}},
    "o": {"t": {}, "t__c": {}},
}
PLAIN = ("k", "o__t")


def _whole(keys, path=()):
    return {k: _whole(v, (*path, k)) if v else "/".join((*path, k)) for k, v in keys.items()}


class Model:
    """Each value says which field it came from."""

    def __init__(self, seed):
        self._chance, self.rows, self._owners = random.Random(seed), {}, {}

    def together(self, keys):
        return self._apply([{"id": number} | _whole(keys) for number in range(2)], {})

    def night(self, keys):
        self._shapes = {}
        numbers = self._chance.sample(range(3), self._chance.randint(1, 3))
        return self._apply([{"id": n} | self._object(keys, ()) for n in numbers], self._shapes)

    def _object(self, keys, path):
        chance, found = self._chance, {}
        for key in chance.sample(list(keys), chance.randint(1, min(len(keys), 4))):
            own, kinds = (*path, key), ["null", "plain"] + ["object"] * 2 * bool(keys[key])
            shape = self._shapes.setdefault(own, (chance.choice(kinds), set()))
            kind = chance.choice([shape[0]] * 6 + ["null", chance.choice(kinds)])
            shape[1].add(kind)
            plain = "/".join(own) if kind == "plain" else None
            found[key] = self._object(keys[key], own) if kind == "object" else plain
        return found

    def _apply(self, records, shapes):
        def put(row, path, value):
            row.pop(path, None)
            if isinstance(value, dict) and "plain" not in shapes.get(path, ((), ()))[1]:
                for key, inside in value.items():
                    put(row, (*path, key), inside)
                return
            for below in [each for each in row if each[: len(path)] == path]:
                del row[below]
            if value is not None:
                row[path] = (
                    value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
                )

        for record in records:
            put(self.rows.setdefault(record["id"], {}), (), record | {"id": None})
        return records

    def check(self, names, rows):
        found = {}
        for row in (dict(zip(names, row, strict=True)) for row in rows):
            number, held = row.pop("id"), {name: v for name, v in row.items() if v is not None}
            found[number] = sorted(held.values())
            for name, value in held.items():
                assert value[0] == "{" or self._owners.setdefault(value, name) == name, value
        assert len(set(self._owners.values())) == len(self._owners), self._owners
        assert found == {number: sorted(row.values()) for number, row in self.rows.items()}


def upsert_nights(load, read, seed, count, forget=None):
    """`load` gives its error, if any. Only a table that can `forget` its state may ask anything."""
    model, keys = Model(seed), UNRECORDED if forget else ALIKE | LATER
    assert not load(model.together(keys if forget else ALIKE), {})
    for night in range(count):
        if forget and night % 2 == 0:
            forget()
        records, stated = model.night(keys), {}
        while error := load(records, stated):
            asked = re.search(r"`flattened: \{(\w+): true}`", error)
            assert forget and asked and asked[1] not in stated, error
            stated[asked[1]] = asked[1] not in PLAIN
        model.check(*read())
