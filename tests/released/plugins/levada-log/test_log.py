from levada_devkit.conformance import ReaderSuite


class TestLog(ReaderSuite):
    component = "log"

    def source(self, records):
        path = self.folder / "server.log"
        path.write_text("".join(f"{record}\n" for record in records), "utf-8")
        return {"path": path}

    def expected(self, records):
        return [{"line": str(record)} for record in records]
