"""Other people's text, and moments, as they are shown."""

import time


def printable(text: str) -> str:
    """Spell out control codes, line breaks and direction marks, so that a terminal obeys none of them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def local_time(at_s: float) -> str:
    return time.strftime("%F %H:%M", time.localtime(at_s))
