"""What `ogb` knows of its datasets from its own master.csv files, and their folders do not say."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from graphfeed_common.source_key import OGB_INVERSE_EDGES
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ...progress import Progress
from ..places import naming
from ..text import excerpt, text_blocks


class Facts(NamedTuple):
    adds_inverse_edges: bool
    split: str = ""  # the official one
    has_word_labels: bool = False


_MOLECULE_SETS = "bace bbbp chembl clintox esol freesolv hiv muv pcba sider tox21 toxcast".split()  # noqa: SIM905
# Each has its name, that of the folder in its zip file, and its facts.
CATALOG = (
    *((f"ogbg-mol{name}", name, Facts(True, "scaffold")) for name in _MOLECULE_SETS),
    ("ogbg-mollipo", "lipophilicity", Facts(True, "scaffold")),
    ("ogbg-ppa", "ogbg_ppi_medium", Facts(True, "species")),
    ("ogbg-code2", "code2", Facts(False, "project", has_word_labels=True)),
    ("ogbn-proteins", "proteins", Facts(True, "species")),
    ("ogbn-products", "products", Facts(True, "sales_ranking")),
    ("ogbn-arxiv", "arxiv", Facts(False, "time")),
    ("ogbn-mag", "mag", Facts(False, "time")),
    ("ogbn-papers100M", "papers100M-bin", Facts(False, "time")),
)
_SAY_WHICH = (
    f"write True or False into a file {OGB_INVERSE_EDGES} in it. True follows each edge with its reverse, "
    "as ogb does for molecules."
)


def facts_of(folder: Path, *, is_binary: bool) -> Facts:
    found = _datasets_meant(folder)
    facts = next(iter(found.values())) if len(set(found.values())) == 1 else None
    if (path := folder / OGB_INVERSE_EDGES).exists():
        with naming(path, folder):
            return (facts or Facts(False))._replace(adds_inverse_edges=_true_or_false(path))
    if is_binary:  # ogb adds no edges to these
        return (facts or Facts(False))._replace(adds_inverse_edges=False)
    if facts:
        return facts
    if found:
        raise LoadError(
            f"its name and its release notes point to different OGB datasets ({', '.join(found)}).\n"
            f"Rename the folder, or {_SAY_WHICH}"
        )
    raise LoadError(
        f"ogb adds inverse edges to some datasets, and nothing says which dataset {printable(folder.resolve().name)} "
        f"is.\nGive the folder its OGB name, such as ogbg_molhiv, or {_SAY_WHICH}"
    )


def _datasets_meant(folder: Path) -> dict[str, Facts]:
    """By the folder's name, that of a link to it, and the title of its release notes."""
    own_names = {os.path.basename(resolve(folder)) for resolve in (os.path.abspath, os.path.realpath)}
    names = {re.sub("_(pyg|dgl)$", "", name).replace("_", "-").lower() for name in own_names}
    for notes in folder.glob("RELEASE_v*.txt"):
        with notes.open(errors="replace") as file:
            names.update(re.findall(r"ogb[gn]-[a-z0-9]+\b(?!-)", file.readline(1000).lower()))
    return {
        name: facts
        for name, in_zip, facts in CATALOG
        # Many a folder is called `products`.
        if name.lower() in names or (in_zip in own_names and (folder / "split" / facts.split).is_dir())
    }


def _true_or_false(path: Path) -> bool:
    word = next(text_blocks(path, Progress()), "").strip()
    if word.lower() not in ("true", "false"):
        raise LoadError(f"it holds {excerpt(word)}.\nWrite True or False into it.")
    return word.lower() == "true"
