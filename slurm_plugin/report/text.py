"""Making other people's text safe to show."""


def printable(text: str) -> str:
    """Spell out control codes, line breaks and direction marks, so that a terminal obeys none of them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
