"""What the trainer is told about a source."""

import warnings

from .loads import whole


def batch_and_warnings(source, client=None, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch = whole(source, client, **options)
    return batch, [str(each.message) for each in caught if str(each.message).startswith("graphfeed")]
