"""Lets a page carry what its reader must not see or change, so that the monitor keeps nothing."""

import pickle
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from levada.errors import JobError

_SEAL = Fernet(Fernet.generate_key())


def sealed(value: object) -> str:
    return _SEAL.encrypt(pickle.dumps(value)).decode()


def unsealed(text: str) -> Any:
    try:
        # The seal is also a signature: only what this process pickled is unpickled.
        return pickle.loads(_SEAL.decrypt(text.encode()))
    except InvalidToken:
        raise JobError("this form is from an earlier monitor. Open the job again.") from None
