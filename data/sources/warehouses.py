"""Tables that a database or BigQuery answers. Credentials come from the environment, and appear in no message."""

import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from afra.data.sources.engine import Relation, Workspace
from afra.data.sources.formats import read_parquet, read_records
from afra.schemas.config.tables import Table
from afra.schemas.errors import InputError

FETCH_ROWS = 50_000


@dataclass(frozen=True)
class _Warehouse:
    table: Table

    @property
    def name(self) -> str:
        return self.table.label

    def size(self) -> None:
        return None


class DatabaseSource(_Warehouse):
    """Any database that SQLAlchemy has a driver for. `database` names the environment variable that holds its URL."""

    def open(self, workspace: Workspace) -> Relation:
        import sqlalchemy

        variable, url = self.table.database or "", None
        with suppress(KeyError, ValueError, sqlalchemy.exc.ArgumentError):  # whose message would show the password
            url = sqlalchemy.make_url(os.environ[variable])
        if url is None:
            example = "postgresql://USER:PASSWORD@HOST/DATABASE"
            raise InputError(f"the environment variable {variable} must hold a URL such as {example}")
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        try:
            # The transaction is never committed. Without parameters, a % or a : in the query is plain text.
            with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
                streaming = connection.execution_options(yield_per=FETCH_ROWS, no_parameters=True)
                result = streaming.exec_driver_sql(self.table.query or "")
                names = list(result.keys())
                if len(set(names)) < len(names):
                    raise InputError(f"{self.name} gives two columns one name: {', '.join(names)}")
                rows = islice(result, FETCH_ROWS if workspace.preview else None)
                return read_records(self.name, (dict(zip(names, row, strict=True)) for row in rows), workspace)
        except ImportError as error:
            cause = f"its driver is not installed ({error})"
        except sqlalchemy.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).strip()
        secrets = [url.password, url.username, *(value for values in url.normalized_query.values() for value in values)]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            cause = cause.replace(secret, "***")
        raise InputError(f"{self.name} failed: {cause}")  # outside `except`, so that the driver's error is not attached


class BigQuerySource(_Warehouse):
    """`bigquery` names the project that runs the query, as Google's application default credentials."""

    def open(self, workspace: Workspace) -> Relation:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
        from google.cloud import bigquery, bigquery_storage

        path, writer = workspace.new_file(self.name), None
        try:
            rows = bigquery.Client(self.table.bigquery).query(self.table.query).result()
            batches = rows.to_arrow_iterable(bqstorage_client=bigquery_storage.BigQueryReadClient())
            for batch in islice(batches, 1 if workspace.preview else None):
                writer = writer or pq.ParquetWriter(path, batch.schema, version="2.6")
                writer.write_table(pa.Table.from_batches([batch]))
        except (GoogleAPIError, GoogleAuthError) as error:
            raise InputError(f"{self.name} failed: {error}") from None
        finally:
            if writer:
                writer.close()
        return read_parquet(self.name, path, workspace) if writer else Relation(self.name, workspace.database, "", [])
