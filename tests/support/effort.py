"""How hard the generated tests try."""

import os


def tries(most):
    """`make test-all` makes them all, and `make test` a quarter."""
    return most if os.environ.get("GRAPHFEED_TEST_ALL") else most // 4
