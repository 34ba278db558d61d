from levada_devkit.conformance import TransformSuite


class Stated(TransformSuite):
    def options(self):
        return self.given


class TestSelect(Stated):
    component, given = "select", {"exclude": ["float"]}

    def expected(self, records):
        return [record | {"float": None} for record in records]


class TestRename(Stated):
    component, given = "rename", {"names": {"text": "note"}}

    def expected(self, records):
        return [record | {"text": None, "note": record["text"]} for record in records]


class TestCast(Stated):
    component, given = "cast", {"types": {"id": "text", "huge_integer": "decimal"}}

    def expected(self, records):
        return [record | {"id": str(record["id"])} for record in records]


class TestFilter(Stated):
    component, given = "filter", {"where": "id % 5 <> 0"}

    def expected(self, records):
        return [record for record in records if record["id"] % 5]


class TestDerive(Stated):
    component, given = "derive", {"columns": {"twice": "id * 2"}}

    def expected(self, records):
        return [record | {"twice": record["id"] * 2} for record in records]


class TestValidate(Stated):
    component, given = "validate", {"rules": ["id > 0"], "required": ["id"], "unique": ["id"]}


class TestDedupe(Stated):
    component, given = "dedupe", {"keys": ["text"]}

    def expected(self, records):
        firsts = {}
        for record in records:
            firsts.setdefault(record["text"], record)
        return list(firsts.values())


class TestLookup(Stated):
    component, given = "lookup", {"with": "other", "keys": ["id"]}
    other = [{"id": 2, "label": "two"}]

    def expected(self, records):
        return [record | {"label": "two" if record["id"] == 2 else None} for record in records]


class TestUnion(Stated):
    component, given = "union", {"from": ["source", "other"]}
    other, reshapes = [{"id": 0, "label": "more"}], True

    def expected(self, records):
        return records + self.other


class TestExplode(Stated):
    component, given, reshapes = "explode", {"field": "items"}, True

    def steps_before(self):
        return [{"transform": "derive", "columns": {"items": "[1, 2]"}}]

    def expected(self, records):
        return [record | {"items": item} for record in records for item in (1, 2)]


class TestSql(Stated):
    component, given = "sql", {"query": "SELECT * FROM source ORDER BY id DESC"}

    def expected(self, records):
        return records[::-1]


class TestDataX(TransformSuite):
    component, nests = "datax", False  # It is told its columns.

    def options(self):
        return {"into": self.table([]).schema.names}
