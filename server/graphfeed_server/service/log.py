"""The server's log, which shows no control character from a name or a request."""

import logging

from graphfeed_protos.text import printable, printable_lines


def _make_printable(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(each if isinstance(each, int | float) else printable(each) for each in record.args)
    record.msg = printable_lines(record.msg)
    if record.exc_info:
        record.exc_text = printable_lines(logging.Formatter().formatException(record.exc_info))
    return True


log = logging.getLogger("graphfeed")
log.addFilter(_make_printable)
