from levada_devkit.conformance import Options, Record, TransformSuite

from levada_old_transform.transform import OldTransformTransform


class TestOldTransformTransform(TransformSuite):
    component = OldTransformTransform

    def options(self) -> Options:
        return {"field": "text", "contains": "a"}

    def expected(self, records: list[Record]) -> list[Record]:
        return [record for record in records if "a" in (record["text"] or "")]
