"""Whether an unfinished load under another name is this one, before an edit or a new credential."""

from typing import Literal

from levada_engine.resume.model import LoadName

# `unclear`: it may be for another account. `changed`: it is this job's, before an edit.
Kinship = Literal["same", "other", "unclear", "changed"]


def is_renewed(old: LoadName, new: LoadName) -> bool:
    """Whether at most the target's credential differs, and has replaced the old one."""
    return old.selection == new.selection and not new.login.is_anothers(old.login)


def may_be_kin(old: LoadName, new: LoadName) -> bool:
    """Before any record is seen. A header that is added may be a repair; another value is not."""
    if old.call != new.call or new.login.is_anothers(old.login):
        return False
    if has_other_audience(old, new):
        return old.place == new.place
    return old.audience == new.audience or old.job == new.job


def is_rival(old: LoadName, new: LoadName) -> bool:
    """Whether two that are going at once are one load, each with a token of its own."""
    is_alike = (old.job, old.source, old.audience) == (new.job, new.source, new.audience)
    return is_renewed(old, new) or (is_alike and may_be_kin(old, new))


def kinship(old: LoadName, new: LoadName, share: float) -> Kinship:
    """`share` is how much of what the old load delivered is among the new one's records."""
    if has_other_audience(old, new):
        return "changed" if share else "other"
    if old.account != new.account and old.login.digest != new.login.digest:
        return "same" if share == 1 else "unclear" if share > 0.5 else "other"
    if share >= (0.5 if old.source == new.source else 1):
        return "same"
    return (
        "changed" if new.place and (old.source, old.place) == (new.source, new.place) else "other"
    )


def has_other_audience(old: LoadName, new: LoadName) -> bool:
    return any(new.audience.get(name, value) != value for name, value in old.audience.items())
