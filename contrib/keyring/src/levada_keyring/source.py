"""`${keyring:SERVICE/USER}`."""

from pathlib import Path

from attrs import frozen

from levada.errors import JobError
from levada.hooks import hookimpl


@frozen
class Keyring:
    """`${keyring:SERVICE/USER}`: a password in the system's keyring."""

    def get(self, reference: str, folder: Path) -> str:
        import keyring

        service, _, user = reference.rpartition("/")
        if not (service and user):
            raise JobError(f'write ${{keyring:SERVICE/USER}}; found "{reference}".')
        if (password := keyring.get_password(service, user)) is None:
            raise JobError(f"the keyring lacks {reference}. Run `keyring set {service} {user}`.")
        return password


@hookimpl
def levada_secrets() -> dict[str, type]:
    return {"keyring": Keyring}
