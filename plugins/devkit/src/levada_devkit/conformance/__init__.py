"""The conformance kit: subclass the suite for your component's role, and pytest runs it."""

from levada_devkit.conformance.auths import AuthSuite
from levada_devkit.conformance.databases import DatabaseSuite
from levada_devkit.conformance.loopback import serving
from levada_devkit.conformance.paginators import Book, PaginatorSuite
from levada_devkit.conformance.readers import ReaderSuite
from levada_devkit.conformance.samples import Record, text_of
from levada_devkit.conformance.storages import StorageSuite
from levada_devkit.conformance.suite import Broken, Options, Suite
from levada_devkit.conformance.transforms import TransformSuite
from levada_devkit.conformance.writers import WriterSuite

__all__ = [
    "AuthSuite",
    "Book",
    "Broken",
    "DatabaseSuite",
    "Options",
    "PaginatorSuite",
    "ReaderSuite",
    "Record",
    "StorageSuite",
    "Suite",
    "TransformSuite",
    "WriterSuite",
    "serving",
    "text_of",
]
