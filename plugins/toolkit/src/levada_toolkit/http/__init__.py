"""HTTP for every plugin: a client with deadlines, and one judgement of what a status means."""

from levada_toolkit.http.client import LOGGED_AS, HttpClient, TooLarge, content_of, same_origin
from levada_toolkit.http.replay import Replay
from levada_toolkit.http.statuses import asked_wait, error_for, is_rate_limit
from levada_toolkit.http.transport import Certificate, Lost, TimedOut, Unreached, Unsendable

__all__ = [
    "LOGGED_AS",
    "Certificate",
    "HttpClient",
    "Lost",
    "Replay",
    "TimedOut",
    "TooLarge",
    "Unreached",
    "Unsendable",
    "asked_wait",
    "content_of",
    "error_for",
    "is_rate_limit",
    "same_origin",
]
