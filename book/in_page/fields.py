"""Numbers, from the text of a form's fields."""

import re

from tunelab.errors import SettingsError
from tunelab.specs.load import Length


def count(label: str, text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise SettingsError(f"{label} takes a whole number, in at most nine digits.")
    return int(text)


def amount(label: str, text: str) -> float:
    if not re.fullmatch(r"\s*[0-9]{0,9}\.?[0-9]{1,9}\s*", text) or not float(text):
        raise SettingsError(f"{label} takes a number above 0, such as 8 or 0.5.")
    return float(text)


def length(label: str, text: str) -> Length:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})(?::([0-9]{1,9}))?\s*", text)):
        raise SettingsError(f"{label} takes a number like 512, or a range like 128:512.")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])
