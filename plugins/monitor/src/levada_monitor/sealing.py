"""Lets a page carry what its reader must not see or change, so that the monitor keeps nothing."""

import os
import pickle
import zlib
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from levada.errors import JobError

_SEAL = Fernet(Fernet.generate_key())
# A browser keeps a form under this, as it may write its storage to disk.
STORAGE_KEY = os.urandom(32).hex()


def sealed(value: object) -> str:
    return _SEAL.encrypt(zlib.compress(pickle.dumps(value), 1)).decode()


def unsealed(text: str) -> Any:
    try:
        # The seal is also a signature: only what this process pickled is unpickled.
        return pickle.loads(zlib.decompress(_SEAL.decrypt(text.encode())))
    except InvalidToken:
        raise JobError("this form is from an earlier monitor. Open the job again.") from None
