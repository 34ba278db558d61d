"""What a plugin and the engine promise each other, in a file for each role.

A component is a frozen attrs class whose fields, declared with `option`, are its options. It
refuses bad options with JobError (in `__attrs_post_init__` or `check`) and fails with LevadaError.
"""

from levada.contract.auth import Auth
from levada.contract.component import Change, Component, Context, Form, Json, Selection
from levada.contract.paginator import Page, PageRequest, Paginator, Trait
from levada.contract.reader import Batch, Checkpoint, Horizon, Item, Reader, Reject, Split, Stopped
from levada.contract.storage import Condition, Entry, Storage, Upload
from levada.contract.transform import Dropped, Need, Transform
from levada.contract.writer import DeliveryLog, Receipt, StateKeeper, Stream, Transaction, Writer

__all__ = ["Auth", "Change", "Component", "Context", "Form", "Json", "Selection"]
__all__ += ["Page", "PageRequest", "Paginator", "Trait"]
__all__ += ["Batch", "Checkpoint", "Horizon", "Item", "Reader", "Reject", "Split", "Stopped"]
__all__ += ["Condition", "Entry", "Storage", "Upload"]
__all__ += ["Dropped", "Need", "Transform"]
__all__ += ["DeliveryLog", "Receipt", "StateKeeper", "Stream", "Transaction", "Writer"]
