"""Alerts by mail."""

import re
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from attrs import frozen

from levada.contract import Json
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.values import Url

if TYPE_CHECKING:
    from smtplib import SMTP

_ADDRESS = re.compile(r"[^\s@<>,]+@[^\s@<>,]+")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@frozen
class Mail:
    """Sends the alert's text to mailboxes."""

    url: Url = option(help="smtp://USER:PASSWORD@HOST:PORT?to=ADDRESS&from=ADDRESS, or smtps://.")

    def __attrs_post_init__(self) -> None:
        addresses = [*self._given("to"), *self._given("from")]
        if not (self._given("to") and all(map(_ADDRESS.fullmatch, addresses))):
            message = "needs the mailboxes after the host, as in ?to=ops@example.com."
            raise JobError(Problem(message, ("url",)))

    def _given(self, name: str) -> list[str]:
        """Not by `parse_qs`, which would take the plus in an address for a space."""
        pairs = (pair.partition("=") for pair in urlsplit(self.url).query.split("&"))
        return [each for key, _, text in pairs if key == name for each in unquote(text).split(",")]

    def send(self, text: str, report: Json, seconds: float) -> None:
        import smtplib
        import ssl
        from email.message import EmailMessage
        from email.utils import formatdate, make_msgid

        url, recipients, message = urlsplit(self.url), self._given("to"), EmailMessage()
        sender, host = [*self._given("from"), *recipients][0], url.hostname or ""
        message["Subject"] = " ".join(text.splitlines()[0].split())[:200]
        message["From"], message["To"] = sender, ", ".join(recipients)
        message["Date"] = formatdate()
        message["Message-ID"] = make_msgid(domain=sender.rpartition("@")[2])
        message.set_content(text, cte="quoted-printable")
        context, is_secure = ssl.create_default_context(), url.scheme == "smtps"
        with (
            smtplib.SMTP_SSL(host, url.port or 0, timeout=seconds, context=context)
            if is_secure
            else smtplib.SMTP(host, url.port or 0, timeout=seconds)
        ) as server:
            server.ehlo()
            # A relay on this machine seldom has a certificate that anyone has signed.
            if server.has_extn("starttls") and (url.username or host not in _THIS_MACHINE):
                server.starttls(context=context)
                is_secure = True
            if url.username and not (is_secure or host in _THIS_MACHINE):
                raise LevadaError("the server offers no TLS, so the password was not sent")
            if url.username:
                _log_in(server, unquote(url.username), unquote(url.password or ""))
            if refused := server.send_message(message):
                raise LevadaError(f"the server refused {', '.join(refused)}")


def _log_in(server: "SMTP", user: str, password: str) -> None:
    from base64 import b64encode
    from smtplib import SMTPAuthenticationError

    try:
        if (user + password).isascii():
            server.login(user, password)
            return
        server.ehlo_or_helo_if_needed()  # smtplib would send only ASCII; PLAIN is UTF-8.
        plain = b64encode(f"\0{user}\0{password}".encode()).decode()
        code = server.docmd("AUTH", f"PLAIN {plain}")[0]
    except SMTPAuthenticationError as error:
        code = error.smtp_code
    if code != 235:
        raise LevadaError(f"the server refused the login ({code})")


@hookimpl
def levada_listeners() -> dict[str, type]:
    return {"mail": Mail}
