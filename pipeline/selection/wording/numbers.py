"""Writes numbers, intervals and lists as people read them."""

import math
from collections.abc import Sequence

from pipeline.records import Interval


def number(value: float) -> str:
    """Returns about four significant digits, with an exponent only where plain digits would be unreadable."""
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value + 0.0:.4g}"
    decimals = max(0, 3 - math.floor(math.log10(abs(value))))
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{value:.0f}"


def span(interval: Interval | None) -> str:
    return "" if interval is None else f"{number(interval[0])} to {number(interval[1])}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(value: float) -> str:
    return f"{'+' * (value > 0)}{number(value)}"


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def listed(labels: Sequence[str], conjunction: str = "or") -> str:
    if len(labels) > 3:
        labels = [*labels[:2], f"{len(labels) - 2} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
