"""Numbers and sizes as people type them."""

import math
import re

from simulator.errors import InputError

_SIZE = re.compile(r"(?P<number>[-+\d.,' e]*\d)\s*(?:(?P<prefix>[kmgt])(?:i?b)?)?", re.IGNORECASE)
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def number(text: str, decimal_mark: str | None = None) -> float:
    """Read '1234.5', '1,234.5' or '1.234,5'. '1,234' needs the decimal mark to be known."""
    digits = re.sub(r"(?<=\d)[ '\u2019](?=\d{3})", "", text.strip().replace("\u2212", "-"))
    if "," in digits and "." in digits:
        decimal_mark = max(",.", key=digits.rfind)
    elif not re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", digits):
        decimal_mark = "," if "," in digits else "."
    elif max(digits.count(","), digits.count(".")) > 1:
        decimal_mark = "." if "," in digits else ","
    elif decimal_mark is None and "," in digits:
        raise InputError(
            f"{text!r} could be {digits.replace(',', '')} or {digits.replace(',', '.')}: "
            "write one of those"
        )
    plain = digits.replace("." if decimal_mark == "," else ",", "").replace(",", ".")
    try:
        value = float(plain)
    except ValueError:
        raise InputError(f"{text!r} is not a number") from None
    if not math.isfinite(value):
        raise InputError(f"{text!r} is not a finite number")
    return value


def share(text: str) -> float:
    """Read '0.25' or '25%'."""
    digits = text.strip()
    return number(digits.removesuffix("%")) / 100 if digits.endswith("%") else number(digits)


def whole_digits(text: str) -> str:
    """Undo what spreadsheets do to a count, as in '2,048' and '8.0'. Other text is left alone."""
    if re.fullmatch(r"[1-9]\d{0,2}([.,' ]\d{3})+", text):  # a count has no fraction
        return re.sub(r"\D", "", text)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def size(text: str, unit: str = "") -> float:
    """Read '24GB', '24 GiB' or '32k' in units of `unit` ('', 'm' or 'g'); bare numbers are that.

    Prefixes are binary, because memory sold as 24 GB holds 24 GiB and a 32k context 32,768 tokens.
    """
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{text!r} is not a size; write it like 4096, 32k or 24GB")
    power = _POWERS[match["prefix"].lower()] - _POWERS.get(unit, 0) if match["prefix"] else 0
    return number(match["number"]) * 1024.0**power


def count(text: str) -> int:
    """Read a whole number, with an optional k or M."""
    if not _SIZE.fullmatch(text.strip()):
        raise InputError(f"{text!r} is not a whole number; write it in digits")
    value = size(text)
    if value != round(value):
        raise InputError(f"{text!r} is not a whole number")
    return round(value)
