import pytest

from support.loads import saved
from support.servers import serve_here

pytest.importorskip("torch_geometric")

from support.sampling import academy, citations


@pytest.fixture(scope="module")
def served():
    with serve_here(saved(citations(), "cited.pt"), saved(academy(), "academy.pt")) as served:
        yield served
