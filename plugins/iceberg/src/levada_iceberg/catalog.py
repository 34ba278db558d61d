"""A catalog whose every answer has a deadline, and whose failures are Levada's."""

import os
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, Protocol, TypeVar

from pyiceberg import exceptions
from pyiceberg.catalog import AVAILABLE_CATALOGS, CatalogType, infer_catalog_type, load_catalog
from pyiceberg.table import Table

from levada.contract import Context
from levada.errors import InDoubt, LevadaError
from levada_iceberg.file_io import OPENER, StorageIO
from levada_toolkit.lake import Conflict, Files
from levada_toolkit.retry import Transient, retrying
from levada_toolkit.threads import in_background

T = TypeVar("T")
_CREDENTIALS = ("access_key", "secret_key", "session_token", "profile", "anonymous")
_REFUSALS = (
    exceptions.BadRequestError,
    exceptions.UnauthorizedError,
    exceptions.ForbiddenError,
    exceptions.AuthorizationExpiredError,
    exceptions.OAuthError,
    exceptions.NoSuchTableError,
    exceptions.NoSuchNamespaceError,
    exceptions.ValidationError,
    NotImplementedError,
)
_PASSING = (OSError, exceptions.ServerError, exceptions.ServiceUnavailableError)


class Options(Protocol):
    @property
    def catalog(self) -> Mapping[str, Any]: ...
    @property
    def storage(self) -> Mapping[str, Any]: ...
    @property
    def timeout_seconds(self) -> float: ...


def _said(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def _located(reply: Any) -> Any:
    """pyiceberg picks `storage-credentials` by a metadata file, which a staged table lacks."""
    place = reply.metadata_location or reply.metadata.location.rstrip("/") + "/"
    return reply.model_copy(update={"metadata_location": place})


class Catalog:
    def __init__(self, context: Context, options: Options) -> None:
        self._context, self._options = context, options
        io = f"{StorageIO.__module__}.{StorageIO.__name__}"
        self._properties = {**options.catalog, "py-io-impl": io, OPENER: self.files}
        self._name = self._properties.pop("name", "default")
        file = re.match(r"sqlite[+\w]*:///([^:?]+)", self._properties.get("uri", ""))
        self._file = file and file[1]

    def files(self, of_catalog: Mapping[str, Any]) -> Files:
        """The step's `storage` comes first, and credentials are never mixed."""
        own = self._options.storage
        left_out = _CREDENTIALS if own.keys() & _CREDENTIALS else ()
        return Files(self._context, own, {k: v for k, v in of_catalog.items() if k not in left_out})

    @cached_property
    def _catalog(self) -> Any:
        catalog = self._connected()
        if staged := getattr(catalog, "_response_to_staged_table", None):
            catalog._response_to_staged_table = lambda name, reply: staged(name, _located(reply))
        return catalog

    def _connected(self) -> Any:
        properties = self._properties
        if "uri" not in properties:
            return load_catalog(self._name, **properties)
        # Not merged with a configured catalog of this name, whose token is for another address.
        named = properties.get("type")
        kind = CatalogType(named.lower()) if named else infer_catalog_type(self._name, properties)
        return AVAILABLE_CATALOGS[kind](self._name, properties)  # type: ignore[index]

    def _within_deadline(self, work: Callable[[], T]) -> T:
        """pyiceberg sets no timeout on a request."""
        seconds, answer = self._options.timeout_seconds, in_background(work)
        deadline = time.monotonic() + seconds
        while wait([answer], 0.1).not_done:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer within {seconds:g} s (`timeout_seconds`)")
        return answer.result()

    def _ask(self, work: Callable[[], T], what: str) -> T:
        def attempt() -> T:
            try:
                return self._within_deadline(work)
            except LevadaError:
                raise
            except Exception as error:
                said = f"the catalog could not {what}: {_said(error)}"
                if isinstance(error, _PASSING) and not isinstance(error, TimeoutError):
                    raise Transient(said) from error
                raise LevadaError(f"{said}.") from error

        return retrying(attempt, retries=2, sleep=self._context.sleep)

    def load(self, name: str) -> Table | None:
        def found() -> Table | None:
            with suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                return self.adopted(self._catalog.load_table(name))
            if "name" not in self._options.catalog and hasattr(self._catalog, "engine"):
                self._refuse_twin(name)
            return None

        is_missing = self._file and not os.path.exists(self._file)  # Connecting would create it.
        return None if is_missing else self._ask(found, f"open {name}")

    def _refuse_twin(self, name: str) -> None:
        """One database holds many catalogs, and a second such table would share its folder."""
        from pyiceberg.catalog.sql import IcebergTables as Tables
        from sqlalchemy import select

        namespace, _, table = name.rpartition(".")
        query = select(Tables.catalog_name).filter_by(table_namespace=namespace, table_name=table)
        with self._catalog.engine.connect() as connection:
            if others := sorted(set(connection.scalars(query)) - {self._name}):
                raise LevadaError(
                    f'{name} is in the catalog "{others[0]}" of this database, and not in '
                    f'"{self._name}". Set `name` in `catalog` to the one that you mean.'
                )

    def creation(self, name: str, **arguments: Any) -> Any:
        """A transaction that creates the table when it commits. Its namespace is made now."""

        def staged() -> Any:
            if self._file:
                os.makedirs(os.path.dirname(self._file), exist_ok=True)
            levels = name.split(".")[:-1]
            for namespace in (tuple(levels[: n + 1]) for n in range(len(levels))):
                try:
                    if not self._catalog.namespace_exists(namespace):
                        self._catalog.create_namespace(namespace)
                except Exception:
                    if not self._catalog.namespace_exists(namespace):  # Else another run made it.
                        raise
            # pyiceberg stages a table of a SQL catalog only if its namespace has one level.
            is_sql = hasattr(self._catalog, "engine")
            identifier = tuple(name.rsplit(".", 1)) if is_sql else name
            return self._catalog.create_table_transaction(identifier, **arguments)

        transaction = self._ask(staged, f"create {name}")
        self.adopted(transaction._table)
        return transaction

    def adopted(self, table: Table) -> Table:
        """A REST catalog may have named other ways to the files."""
        table.io = StorageIO({**table.io.properties, OPENER: self.files})
        return table

    def commit(self, table: Table, requirements: Any, updates: Any) -> None:
        """pyiceberg's own commit would try again on a later snapshot, past any other run's."""
        name = ".".join(table.name())
        try:
            self._within_deadline(lambda: table._do_commit(updates, requirements))
        except LevadaError:
            raise
        except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError) as error:
            raise Conflict(f"other writers keep changing {name}: {_said(error)}.") from error
        except _REFUSALS as error:
            raise LevadaError(
                f"the catalog refused the commit to {name}: {_said(error)}."
            ) from error
        except Exception as error:
            said = f"the catalog did not confirm the commit to {name}: {_said(error)}."
            raise InDoubt(said) from error

    def close(self) -> None:
        if "_catalog" in vars(self):
            self._catalog.close()


def catalog_of(context: Context, options: Options) -> Catalog:
    key = ("iceberg", repr(options.catalog), repr(options.storage))
    return context.shared(key, lambda: closing(Catalog(context, options)))
