"""Nights of records whose fields' names collide. Each value says which field it came from."""

import random

LONG = "x" * 70
# The fields of a group are one until they have come together.
TWINS = [
    [("k",), ("K",)],
    [("a__b",), ("a", "b")],
    [("o", "p"), ("o", "P"), ("O", "p")],
    [("s",), ("s ",)],
    [("c", "d__e"), ("c__d", "e")],
]
# Their keys come together over other fields than those that then come alone.
COUSINS = [
    (("t",), ("T",)),
    (("u", "v"), ("u", "V")),
    (("w",), ("w ",)),
    (("m__n",), ("m", "n")),
]
OTHERS = [("K_2",), ("a__b_2",), ("o", "P_2"), ("s_2",), (LONG + "1",), (LONG + "2",)]


def record(number, paths):
    found = {"id": number}
    for path in paths:
        inside = found
        for key in path[:-1]:
            inside = inside.setdefault(key, {})
        inside[path[-1]] = ".".join(path)
    return found


def nights(seed, count):
    """One field of each group, then all of them, and then any fields in any order."""
    chance, twins = random.Random(seed), [path for group in TWINS for path in group]
    yield [record(0, [chance.choice(group) for group in TWINS] + chance.sample(OTHERS, 1))]
    cousins = [(*start, key) for pair in COUSINS for start, key in zip(pair, "xy", strict=True)]
    yield [record(1, chance.sample(twins, len(twins)) + cousins)]
    for night in range(2, 2 + count):
        crossed = [(*pair[1 - night % 2], "xy"[night % 2]) for pair in COUSINS]
        yield [record(night, chance.sample(twins + OTHERS, 7) + crossed)]


def assert_apart(names, rows):
    pairs = {
        (name, value)
        for row in rows
        for name, value in zip(names, row, strict=True)
        if value is not None and name != "id"
    }
    assert len(pairs) == len(dict(pairs)) == len({value for _, value in pairs}) > 11, sorted(pairs)
