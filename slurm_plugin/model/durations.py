"""Lengths of time as people write them: `90s`, `15m`, `1h30m`, `2d`."""

import re

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d{1,9})\s*([dhms])\s*", re.ASCII)


def parse_duration_s(text: str) -> int:
    cleaned = text.strip().lower()
    if not cleaned or _PART.sub("", cleaned):
        raise ValueError(f'{text!r} is not a length of time; write it like "90s", "15m", "1h30m" or "2d"')
    return sum(int(count) * _UNIT_S[unit] for count, unit in _PART.findall(cleaned))


def format_duration(seconds: float) -> str:
    """The two largest units, which is as exact as a person needs."""
    left_s = round(seconds)
    parts: list[str] = []
    for unit, unit_s in _UNIT_S.items():
        count, left_s = divmod(left_s, unit_s)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
