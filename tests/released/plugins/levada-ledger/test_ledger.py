from levada_devkit.conformance import WriterSuite
from levada_ledger import load


class TestLedger(WriterSuite):
    component = "ledger"

    def options(self):
        return {"path": self.folder / "ledger.json"}

    def stored(self):
        return load(self.folder / "ledger.json")["records"]
