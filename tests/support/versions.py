"""For tests that also run in the environments of `make test-versions`."""

import importlib.metadata

import pytest
from packaging.version import Version


def has(distribution, since="0"):
    try:
        return Version(importlib.metadata.version(distribution)) >= Version(since)
    except importlib.metadata.PackageNotFoundError:
        return False


def needs(distribution, since="0"):
    return pytest.mark.skipif(not has(distribution, since), reason=f"needs {distribution} {since} or later")
