"""Text that is safe to show and to send. Names come from other people's files, and a terminal obeys what it is sent."""

import re

# Control characters, Unicode's own line breaks, what reorders the text after it, and what UTF-8 cannot carry.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """On one line, with escapes as in Python. Backslashes stay as they are, so a second call changes nothing."""
    return _UNSAFE.sub(_escape, str(text))


def printable_lines(text: object) -> str:
    """For a message that has line breaks of its own. Pass each name in it through `printable`."""
    return "\n".join(map(printable, str(text).split("\n")))


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":  # how Python holds a byte of a file name that is not UTF-8
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return ascii(match[0])[1:-1]
