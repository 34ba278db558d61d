import json
from decimal import Decimal

from levada_devkit.conformance import Options, Record, WriterSuite

from levada_old_writer.writer import OldWriterWriter


class TestOldWriterWriter(WriterSuite):
    component = OldWriterWriter

    def options(self) -> Options:
        return {"path": self.folder / "records.old-writer"}

    def stored(self) -> list[Record]:
        path = self.folder / "records.old-writer"
        if not path.exists():
            return []
        lines = path.read_bytes().splitlines()
        names, *rows = (json.loads(line, parse_float=Decimal) for line in lines)
        return [dict(zip(names, row, strict=True)) for row in rows]
