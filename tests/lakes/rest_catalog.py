"""A REST catalog on loopback, after the Iceberg specification, in front of a SQL catalog."""

import json
from contextlib import contextmanager

import httpx
from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.table import CommitTableRequest, Table

from levada_devkit.conformance import serving

TOKEN = "token-of-the-catalog"
ERRORS = {
    exceptions.NoSuchTableError: (404, "NoSuchTableException"),
    exceptions.NoSuchNamespaceError: (404, "NoSuchNamespaceException"),
    exceptions.CommitFailedException: (409, "CommitFailedException"),
}


def error(code, kind="ServerError", message="it failed"):
    return httpx.Response(code, json={"error": {"message": message, "type": kind, "code": code}})


class RestCatalog:
    def __init__(self, catalog):
        self.catalog, self.config, self.credentials = catalog, {}, []
        self.around_commit = lambda commit: commit()  # Gives the reply.

    def answer(self, request):
        if (given := request.headers.get("Authorization")) != f"Bearer {TOKEN}":
            return error(401, "NotAuthorizedException", f"{given} is unknown")
        try:
            return self._route(request.method, request.url.path.split("/")[2:], request.content)
        except tuple(ERRORS) as failure:
            return error(*ERRORS[type(failure)], str(failure))

    def _route(self, method, path, body):
        catalog = self.catalog
        match method, path:
            case "GET", ["config"]:
                return httpx.Response(200, json={"defaults": {}, "overrides": {}})
            case "POST", ["namespaces"]:
                catalog.create_namespace(tuple(json.loads(body)["namespace"]))
                return httpx.Response(200, content=body)
            case _, ["namespaces", namespace]:
                found = catalog.load_namespace_properties(namespace)
                return httpx.Response(200, json={"namespace": [namespace], "properties": found})
            case "POST", ["namespaces", namespace, "tables"]:
                asked = CreateTableRequest.model_validate({"location": None} | json.loads(body))
                assert asked.stage_create
                name, spec = (namespace, asked.name), asked.partition_spec
                staged = catalog._create_staged_table(name, asked.table_schema, None, spec)
                staged.metadata_location = None  # It has no file yet.
                return self._shown(staged)
            case "GET", ["namespaces", namespace, "tables", name]:
                return self._shown(catalog.load_table((namespace, name)))
            case "POST", ["namespaces", namespace, "tables", name]:
                asked = CommitTableRequest.model_validate_json(body)
                table = Table((namespace, name), None, "", None, catalog)
                return self.around_commit(
                    lambda: self._shown(
                        catalog.commit_table(table, asked.requirements, asked.updates)
                    )
                )

    def _shown(self, table):
        metadata = json.loads(table.metadata.model_dump_json())
        shown = {"metadata-location": table.metadata_location, "metadata": metadata}
        access = {"config": self.config, "storage-credentials": self.credentials}
        return httpx.Response(200, json=shown | access)


@contextmanager
def behind_rest(iceberg):
    """Levada then reaches the table only through the server."""
    rest = RestCatalog(iceberg.catalog)
    with serving(rest.answer) as running:
        iceberg.options["catalog"] = {"uri": running.url, "token": TOKEN}
        yield rest
