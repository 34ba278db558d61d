"""What a plugin and the engine promise each other, in a file for each role.

A component is a frozen attrs class whose fields, declared with `option`, are its options. It
refuses bad options with JobError (in `__attrs_post_init__` or `check`) and fails with LevadaError.
"""

from levada.contract.auth import Auth
from levada.contract.component import Component, Context, Json
from levada.contract.paginator import Page, PageRequest, Paginator
from levada.contract.reader import Batch, Checkpoint, Item, Reader, Reject, Split, Stopped
from levada.contract.storage import Condition, Entry, Storage, Upload
from levada.contract.transform import Dropped, Transform
from levada.contract.writer import Form, Receipt, StateKeeper, Stream, Transaction, Writer

__all__ = [
    "Auth",
    "Batch",
    "Checkpoint",
    "Component",
    "Condition",
    "Context",
    "Dropped",
    "Entry",
    "Form",
    "Item",
    "Json",
    "Page",
    "PageRequest",
    "Paginator",
    "Reader",
    "Receipt",
    "Reject",
    "Split",
    "StateKeeper",
    "Stopped",
    "Storage",
    "Stream",
    "Transaction",
    "Transform",
    "Upload",
    "Writer",
]
