"""Switches off one of the five rules that hold across runs, to show that the simulation notices."""

from contextlib import nullcontext
from unittest.mock import patch

_STATE = "levada_engine.state"
RULES = {
    "state with the target": (f"{_STATE}.planning.own_shelf", lambda *_: None),
    "compare-and-swap": (f"{_STATE}.feeds.FeedState.check", lambda *_: None),
    "feed by selection": (
        f"{_STATE}.feeds.find_feed",
        lambda feeds, *_: next(((key, "same") for key in feeds), None),
    ),
    "watermark": (f"{_STATE}.watermark.Clock.behind", lambda _, top, *__: top),
    "delta is not the whole": (f"{_STATE}.planning.need_of", lambda *_: "row"),
    "delivery set": ("levada_engine.resume.tracking.Tracker.missing", lambda _, due, *__: due),
}


def switched_off(rule):
    return patch(*RULES[rule]) if rule else nullcontext()
