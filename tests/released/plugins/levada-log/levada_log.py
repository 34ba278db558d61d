from attrs import frozen

from levada.contract import Reader
from levada.hooks import hookimpl
from levada.options import option


@frozen
class LogReader(Reader):
    """Read a log file, one record a line."""

    path: str = option(help="A file or URL.")

    def read(self, context, split):
        with context.open(self.path) as file:
            while lines := file.readlines(1 << 20):
                yield [{"line": line.decode().rstrip("\r\n")} for line in lines]


@hookimpl
def levada_readers():
    return {"log": LogReader}
