from levada_devkit.conformance import Options, ReaderSuite, Record

from levada_old_reader.reader import OldReaderReader


class TestOldReaderReader(ReaderSuite):
    component = OldReaderReader

    def source(self, records: list[Record]) -> Options:
        path = self.folder / "records.old-reader"
        path.write_text("".join(f"{record}\n" for record in records), "utf-8")
        return {"path": path}

    def expected(self, records: list[Record]) -> list[Record]:
        return [{"line": str(record)} for record in records]
