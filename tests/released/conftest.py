import json
import shutil
from urllib.parse import urlsplit

import pytest

import levada_engine
from levada_devkit.conformance import serving
from tests import servers
from tests.released import restore, world

collect_ignore = ["plugins", "stored"]  # test_plugins.py runs their tests, once they are installed.


class Upgraded:
    """A machine on which 0.1.0 ran, with the API and the database that it left."""

    def __init__(self, folder, api, engine, database):
        self.home, self.jobs, self.api, self.database = (
            folder / "home",
            folder / "jobs",
            api,
            database,
        )
        self._profile = engine

    def run(self, job, **options):
        return levada_engine.run(self.jobs / f"{job}.yaml", profile=self._profile, **options)

    def ids(self, target):
        """What has arrived at the API path, the files or the table of this name, in order."""
        if target in self.api.received:
            return sorted(record["id"] for record in self.api.received[target])
        if files := list(self.jobs.glob(f"out/{target}-*.csv")):
            return world.ids_in(files)
        return self.database.ids(target)

    def lose_home(self):
        shutil.rmtree(self.home)


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Restores all that 0.1.0 stored. With an `engine`, jobs run under that profile."""
    folder, api = (
        tmp_path.resolve(),
        world.Api(**json.loads((world.STORED / "api.json").read_bytes())),
    )

    def restored(engine=None):
        places = {"folder": str(folder), "api": urlsplit(served.url).netloc}
        database = world.Database(folder / "jobs/shop.db")
        if on_server := engine not in (None, "sqlite"):
            server = servers.shared(servers.postgres if engine == "postgresql" else servers.mariadb)
            database = world.Database(server.database(), server)
            places[engine] = database.url.partition("@")[2]
        relocation = restore.Relocation(places)
        restore.restore_files(folder, relocation)
        if on_server:
            restore.restore_database(database, engine, relocation)
        for name, value in (world.VARIABLES | {"LEVADA_HOME": str(folder / "home")}).items():
            monkeypatch.setenv(name, value)
        return Upgraded(folder, api, engine, database)

    with serving(api) as served:
        yield restored
