"""Opens encrypted workbooks, in memory only."""

import re
from io import BytesIO
from typing import IO, Any

from levada.errors import LevadaError
from levada.secrets import Secret

# How both an XLS workbook and an encrypted XLSX one begin.
COMPOUND_FILE = bytes.fromhex("D0CF11E0A1B11AE1")
# Excel encrypts a merely write-protected workbook with this published password, and never asks.
_PUBLIC_PASSWORD = "VelvetSweatshop"
# How the records of an XLS workbook begin, since Excel 97 and in Excel 5 and 95.
_XLS_97, _XLS_95 = (re.compile(rb"(?s)\x09\x08.\0\0%c\x05\0" % version) for version in (6, 5))


class PasswordNeeded(LevadaError):
    pass


def is_excel_95(data: bytes) -> bool:
    return not _XLS_97.search(data) and _XLS_95.search(data) is not None


def decrypted(data: bytes, name: str, password: Secret | None) -> bytes:
    """The plain workbook in a compound file."""
    if is_excel_95(data):  # msoffcrypto does not know it.
        return data
    import msoffcrypto
    from msoffcrypto.exceptions import DecryptionError

    office = msoffcrypto.OfficeFile(BytesIO(data))
    if not office.is_encrypted():
        return data
    for attempt in [*([password.reveal()] if password else []), _PUBLIC_PASSWORD]:
        try:
            return _opened(office, attempt)
        except DecryptionError as error:
            refusal = error
    if password is None:
        raise PasswordNeeded(
            f"{name} is encrypted. Set `password: ${{env:NAME}}`, or run in a terminal to be asked."
        )
    raise LevadaError(f"{name}: the `password` does not open this workbook ({refusal}).")


def _opened(office: Any, password: str) -> bytes:
    plain = BytesIO()
    office.load_key(password, **({"verify_password": True} if office.format == "ooxml" else {}))
    office.decrypt(plain)
    return plain.getvalue()


def needs_password(file: IO[bytes]) -> bool:
    if (start := file.read(len(COMPOUND_FILE))) != COMPOUND_FILE:
        return False
    try:
        decrypted(start + file.read(), "", None)
    except PasswordNeeded:
        return True
    return False
