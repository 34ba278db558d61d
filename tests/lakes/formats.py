"""A table of each format, with its own library and DuckDB to read what Levada has written."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import duckdb
import pyarrow as pa

import levada_engine
from levada_engine.memory import Held


def ordered(rows):
    return sorted(rows, key=lambda row: json.dumps(row, default=str, sort_keys=True))


class Lake:
    def job(self, source, *between, **options):
        """`source` is a reader's step, the text of a CSV file, or records."""
        if isinstance(source, str):
            Path("in.csv").write_text(source, "utf-8")
            source = {"read": "csv", "path": os.path.abspath("in.csv")}
        elif not isinstance(source, dict):
            source = {"read": "memory", "records": Held(source)}
        errors = {"errors": {"max_rejects": options.pop("rejects")}} if "rejects" in options else {}
        steps = [source, *between, {"write": self.format, **self.options, **options}]
        return {"name": "load", "steps": steps} | errors

    def load(self, source, **options):
        return levada_engine.run(self.job(source, **options))

    def failure(self, source, **options):
        before = self.commits()
        try:
            report = levada_engine.run(self.job(source, **options), check=False)
        except levada_engine.JobError as error:
            return str(error)
        assert report.status == "failed" and self.commits() == before
        return report.error

    def read(self, **options):
        """By Levada."""
        options = self.options | options
        place = options.pop("path", None) or options.pop("table")
        return levada_engine.read(place, read=self.format, **options).read_all()

    def rows(self):
        """By the format's library. Levada must find the same, and DuckDB in the live files."""
        table = self.library()
        rows = ordered(table.to_pylist())
        assert repr(ordered(self.read().to_pylist())) == repr(rows)
        if table.num_rows:
            assert repr(ordered(self.by_duckdb(table.schema).to_pylist())) == repr(rows)
        return rows

    def pairs(self):
        return sorted((tuple(row.values()) for row in self.rows()), key=repr)

    def by_duckdb(self, schema):
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            query = "FROM read_parquet(?, hive_partitioning = false)"
            parts = [
                (db.sql(query, params=[p]).to_arrow_table(), own) for p, own in self.live_files()
            ]
        columns = (
            {name: pa.repeat(value, len(part)) for name, value in own.items()}
            | dict(zip(part.schema.names, part.columns, strict=True))
            for part, own in parts
        )
        return pa.concat_tables(
            pa.table([each.get(f.name, pa.nulls(len(part))).cast(f.type) for f in schema], schema)
            for each, (part, _) in zip(columns, parts, strict=True)
        )

    def data_files(self):
        return sorted(self.folder.rglob("levada-*.parquet"))


class Delta(Lake):
    format = "delta"

    def __init__(self, folder):
        self.folder = Path(folder) / "t"
        self.options = {"path": str(self.folder)}

    def table(self):
        from deltalake import DeltaTable

        return DeltaTable(f"file://{quote(str(self.folder))}")

    def commits(self):
        return len(list(self.folder.glob("_delta_log/*.json")))

    def labels(self):
        return [{"version": number} for number in range(self.commits())]

    def library(self):
        table = self.table()
        return pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))

    def live_files(self):
        from urllib.parse import unquote

        adds = pa.table(self.table().get_add_actions())
        for row, path in enumerate(adds["path"].to_pylist()):
            own = dict(adds["partition"][row].items()) if "partition" in adds.schema.names else {}
            yield str(self.folder / unquote(path)), own

    def create(self, table, **options):
        from deltalake import write_deltalake

        write_deltalake(self.folder, table, **options)

    def append(self, table):
        self.create(table, mode="append")

    def empty(self):
        self.table().delete()

    def maintain(self):
        """Compacts the table, and removes every earlier version."""
        table = self.table()
        table.optimize.compact()
        table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        table.create_checkpoint()
        for old in sorted(self.folder.glob("_delta_log/*.json"))[:-1]:
            old.unlink()

    def roll_back(self, commits):
        self.table().restore(self.table().version() - commits)


class Iceberg(Lake):
    format = "iceberg"

    def __init__(self, folder):
        self.folder = Path(folder) / "warehouse"
        self.properties = {
            "uri": f"sqlite:///{folder}/catalog.db",
            "warehouse": f"file://{self.folder}",
        }
        self.options = {"catalog": self.properties, "table": "shop.t"}
        self._catalog = None

    @property
    def catalog(self):
        from pyiceberg.catalog.sql import SqlCatalog

        self._catalog = self._catalog or SqlCatalog("default", **self.properties)
        return self._catalog

    def table(self):
        return self.catalog.load_table("shop.t")

    def commits(self):
        exists = self.folder.exists() and self.catalog.table_exists("shop.t")
        return len(self.table().snapshots()) if exists else 0

    def labels(self):
        return [{"snapshot": each.snapshot_id} for each in self.table().snapshots()]

    def library(self):
        return self.table().scan().to_arrow()

    def live_files(self):
        tasks = self.table().scan().plan_files()
        return [(task.file.file_path.removeprefix("file://"), {}) for task in tasks]

    def create(self, table, **options):
        self.catalog.create_namespace_if_not_exists("shop")
        self.catalog.create_table("shop.t", table.schema, **options).append(table)

    def append(self, table):
        self.table().append(table)

    def empty(self):
        self.table().delete()

    def maintain(self):
        table = self.table()
        table.overwrite(table.scan().to_arrow())
        old = [each.snapshot_id for each in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(old).commit()

    def roll_back(self, commits):
        table = self.table()
        table.manage_snapshots().rollback_to_snapshot(
            table.snapshots()[-1 - commits].snapshot_id
        ).commit()


FORMATS = {"delta": Delta, "iceberg": Iceberg}
