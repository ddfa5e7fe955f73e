"""The one table of field names and what they suggest. Adding a convention is adding a row.

A role is only evidence: the rules check it against the field's shapes and values.
"""

import enum
import functools
import re
from collections.abc import Collection
from typing import Any, NamedTuple


class Role(enum.Flag):
    NONE = 0
    NODE_COUNT = enum.auto()  # holds the number of nodes
    NODE_DATA = enum.auto()  # its rows count the nodes; an earlier row of the table wins
    PYG_NODE_DATA = enum.auto()  # the same, in a PyG graph only
    ALWAYS_PER_NODE = enum.auto()  # a sample in which it has other rows is bad
    MAYBE_PER_GRAPH = enum.auto()  # node data that may instead describe the whole graph
    OF_NODES = enum.auto()  # its rows, if they vary, are the nodes
    OF_EDGES = enum.auto()  # where its rows could be the nodes or the edges, they are the edges
    LIKELY_OF_NODES = enum.auto()  # these two count only where every graph has as many edges as nodes
    LIKELY_OF_EDGES = enum.auto()
    SURELY_OF_NODES = enum.auto()  # in one large graph it is per node, even if there are as many edges
    SURELY_OF_EDGES = enum.auto()  # and per edge
    HELD_OUT = enum.auto()  # as edges, they are not the ones to sample from
    OF_ATOMS = enum.auto()  # in a structure, it has a row for each atom
    OF_STRUCTURE = enum.auto()  # in a structure, as one vector or tensor, it describes the whole
    POSITION = enum.auto()  # coordinates, from which a model takes the lengths of edges
    INDEX = enum.auto()  # as integers in two dimensions, it holds node numbers
    EDGES = enum.auto()  # such an index is the graph's structure, and no table of codes
    SURE_INDEX = enum.auto()  # it holds node numbers, whatever its shape
    ENDS_IN_ROWS = enum.auto()  # a batch holds it as [2, E], even if it was saved as [E, 2]
    TRIANGLES = enum.auto()  # three ends, not two
    ONE_END = enum.auto()  # one end of each edge
    MAYBE_INDEX = enum.auto()  # as integers of varying length, it draws a question
    EDGE_FEATURES_BESIDE_ENDS = enum.auto()  # jraph's `edges`
    ADJACENCY = enum.auto()  # as a sparse matrix, it is joined along the diagonal
    SQUARE_ADJACENCY = enum.auto()  # and has a row and a column for each node
    LIKELY_COUNTS = enum.auto()  # of several fields that match a PyG subclass's offsets, these come first
    TEXT = enum.auto()  # digits in quotes are a name here, and no number
    LABELS = enum.auto()  # padding would be trained on
    TO_PREDICT = enum.auto()  # as an index, it is not among the graph's edges
    NAMES_ITS_NODES = enum.auto()  # what surrounds this word also surrounds its nodes' name: edge_index_s and x_s
    # For telling what a file's top-level dict is:
    FIELD = enum.auto()  # it names a field, and is no sample's id
    SHOWS_A_GRAPH = enum.auto()  # with the dimensions of one graph's edges, the dict is one graph
    IN_SPACE = enum.auto()  # as [N, 2] or [N, 3], its rows are the nodes of one graph
    NODE_KINDS = enum.auto()  # the same, as [N] integers or strings
    MODEL_STATE = enum.auto()  # the dict is a checkpoint
    LAYER_STATE = enum.auto()  # the same, if it has these and no others
    SPLIT = enum.auto()  # as a word in a key, it names a split; each row is a different one
    NEVER_A_SPLIT = enum.auto()  # such a key is a column, whatever words it has: train_mask


class Convention(NamedTuple):
    name: str  # a regular expression for the whole name
    roles: Role = Role.NONE
    other_end: str = ""  # with this, `name` is a word, and the two words mark the ends of edges: edge_src, edge_dst


def _word(words: str) -> str:
    return rf"(?i)(.*_)?({words})(_.*)?"


_EDGE_WORDS = (
    "bonds?|dist|distances?|lengths?|weights?|w|shifts?|offsets?|displacements?|rbf|rij|r_ij|d_ij|dij|rel|relations?"
    "|etypes?|links?|messages?|msg|vec|vectors?|directions?|costs?|capacity|flows?|strengths?|efeat|order"
)
_NODE_WORDS = (
    "nodes?|atoms?|atomic|vertex|vertices|species|elements?|charges?|forces?|mass|masses|vel|velocity|velocities"
    "|degrees?|deg|normals?|residues?|ntypes?|nfeat|feats?|features?|h|x|y|z|labels?|targets?|mask|pe|tags|fixed"
)
_STRUCTURE_WORDS = "stress|virials?|dipoles?|quadrupole|polari[sz]ation|polari[sz]ability|dielectric"
_FIELD_WORDS = (
    "x|y|z|pos|data|input|output|target|label|feature|feat|token|id|mask|text|src|dst|tgt|source|image|embedding"
    "|attr|index|weight|score|value"
)
_ = Role
CONVENTIONS = (
    Convention("num_nodes", _.NODE_COUNT),
    Convention("x", _.NODE_DATA | _.ALWAYS_PER_NODE),
    Convention("node_features", _.NODE_DATA | _.ALWAYS_PER_NODE),
    Convention("node_feat", _.NODE_DATA | _.ALWAYS_PER_NODE),
    Convention("features", _.NODE_DATA | _.MAYBE_PER_GRAPH),
    Convention("pos", _.NODE_DATA | _.ALWAYS_PER_NODE),
    Convention("z", _.NODE_DATA | _.MAYBE_PER_GRAPH),
    Convention("feat", _.PYG_NODE_DATA),
    Convention("node_type", _.PYG_NODE_DATA),
    Convention("n_id", _.PYG_NODE_DATA),
    Convention("node_.*", _.OF_NODES),
    Convention("y|(train|val|valid|test)_masks?", _.SURELY_OF_NODES),
    Convention(_word("edges?"), _.SURELY_OF_EDGES),
    Convention(_word("val|valid|validation|dev|eval|test|neg|negatives?"), _.HELD_OUT),
    Convention(".*edge.*", _.OF_EDGES),
    Convention(_word(_NODE_WORDS), _.LIKELY_OF_NODES),
    Convention(_word(_EDGE_WORDS), _.LIKELY_OF_EDGES),
    Convention(_word("pos|positions?|coords?|coordinates|xyz") + "|R", _.POSITION | _.LIKELY_OF_NODES),
    Convention(_word("momenta|magmoms|energies|stresses|occupancy|bfactor|kinds|residuenumbers"), _.OF_ATOMS),
    Convention(rf"(?i)(?!.*(atom|local|node|edge))(.*_)?(cell|lattice|pbc|({_STRUCTURE_WORDS})(_.*)?)", _.OF_STRUCTURE),
    Convention("(?i).*(index|indices).*", _.INDEX),
    Convention("(?i).*edge_ind.*", _.SURE_INDEX | _.EDGES),
    Convention("(?!.*indices)(?i:.*edge_ind.*)", _.ENDS_IN_ROWS),
    Convention("edge_index", _.NAMES_ITS_NODES),
    Convention("edge_indices", _.NAMES_ITS_NODES),
    Convention("edges", _.INDEX | _.EDGES | _.NAMES_ITS_NODES | _.EDGE_FEATURES_BESIDE_ENDS),
    Convention("edge_list", _.INDEX | _.EDGES),
    Convention("face", _.INDEX | _.EDGES | _.SURE_INDEX | _.ENDS_IN_ROWS | _.TRIANGLES | _.NAMES_ITS_NODES),
    Convention("senders", _.ONE_END | _.EDGES | _.NAMES_ITS_NODES),
    Convention("receivers", _.ONE_END | _.EDGES | _.NAMES_ITS_NODES),
    Convention("faces|triangles|neighbors|neighbours", _.MAYBE_INDEX),
    Convention(_word("idx"), _.MAYBE_INDEX),
    Convention(".*adj.*", _.ADJACENCY),
    Convention("adj|adj_t", _.SQUARE_ADJACENCY),
    Convention("(?i).*label.*|(.*_)?(y|target|targets|tags)", _.LABELS),
    Convention(".*label.*", _.TO_PREDICT),
    Convention(rf"(?i)(.*[_ ])?({_FIELD_WORDS})s?", _.FIELD),
    Convention("edge_index|edge_indices|edge_list|edges|face|senders|receivers", _.SHOWS_A_GRAPH),
    Convention("(?i)_?(points|vertices|verts|forces|normals|velocities)", _.IN_SPACE),
    Convention("(?i)_?(z|atomic_num(ber)?s?|atom_types?|atoms|numbers|symbols)", _.NODE_KINDS),
    Convention(r"(.*_)?state_dict|optimizer_states?|.*\.(weight|bias|running_mean)", _.MODEL_STATE),
    Convention("weight", _.LAYER_STATE),
    Convention("bias", _.LAYER_STATE),
    Convention("(?i)train(ing)?", _.SPLIT),
    Convention("(?i)val(id|idation)?", _.SPLIT),
    Convention("(?i)dev", _.SPLIT),
    Convention("(?i)test(ing)?", _.SPLIT),
    Convention("(?i)eval", _.SPLIT),
    Convention(r".*(mask|\d).*|is_.*", _.NEVER_A_SPLIT),
    Convention("(num_nodes|x|pos).*", _.LIKELY_COUNTS),
    Convention(_word("ids?|uid|uuid|cid|idx|key|names?|code|zip|version|date|year|text|words?|tokens?|title"), _.TEXT),
    Convention("src", other_end="dst"),
    Convention("src", other_end="dest"),
    Convention("src", other_end="tgt"),
    Convention("source", other_end="target"),
    Convention("source", other_end="destination"),
    Convention("sources", other_end="targets"),
    Convention("row", other_end="col"),
    Convention("rows", other_end="cols"),
    Convention("from", other_end="to"),
    Convention("head", other_end="tail"),
    Convention("u", other_end="v"),
    Convention("heads", other_end="tails"),
    Convention("sender", other_end="receiver"),
    Convention("i", other_end="j"),
    Convention("senders", other_end="receivers"),
    Convention("srcs", other_end="dsts"),
)
_LONGEST_NAME = 200  # a longer key is data, and the patterns would be slow on it


def has(key: Any, roles: Role) -> bool:
    """Whether the name has any of these roles."""
    return isinstance(key, str) and len(key) <= _LONGEST_NAME and bool(_roles_of(key) & roles)


def names_with(roles: Role) -> list[str]:
    """In the table's order. Only for roles whose rows are plain names."""
    return [row.name for row in CONVENTIONS if row.roles & roles]


def split_in(key: str) -> str | None:
    """The same for `val` and `x_validation`, and another for `test`. None for a key that names no split."""
    word = next((word for word in re.split("[_ -]", key[:_LONGEST_NAME]) if has(word, Role.SPLIT)), None)
    if not word or has(key, Role.NEVER_A_SPLIT):
        return None
    return next(row.name for row in CONVENTIONS if row.roles & Role.SPLIT and re.fullmatch(row.name, word))


def other_end(key: Any, siblings: Collection[Any]) -> str | None:
    """`dst` for `src`, `edge_src` for `edge_dst`, and so on, if that field exists."""
    return _partner(key, siblings, both_ways=True)


def target_end(key: Any, siblings: Collection[Any]) -> str | None:
    """The same, only for the end that edges leave from."""
    return _partner(key, siblings, both_ways=False)


def _partner(key: Any, siblings: Collection[Any], *, both_ways: bool) -> str | None:
    words = str(key).split("_")
    for row in CONVENTIONS:
        for own, other in (
            [(row.name, row.other_end), (row.other_end, row.name)][: 1 + both_ways] if row.other_end else ()
        ):
            partner = "_".join(other if word == own else word for word in words)
            if own in words and partner in siblings:
                return partner
    return None


def node_count_names(index_key: Any, *, pyg: bool) -> list[str]:
    """Where an index's nodes are counted, best first: `x_s` for `edge_index_s`, `drug_x` for `drug_edges`."""
    general = names_with(Role.NODE_COUNT | Role.NODE_DATA | (Role.PYG_NODE_DATA if pyg else Role.NONE))
    for stem in names_with(Role.NAMES_ITS_NODES):
        prefix, found, suffix = str(index_key).partition(stem)
        if found:
            return [f"{prefix}{name}{suffix}" for name in general] + general
    return general


@functools.lru_cache(maxsize=8192)
def _roles_of(name: str) -> Role:
    found = Role.NONE
    for row in CONVENTIONS:
        if re.fullmatch(row.name, name, re.DOTALL):
            found |= row.roles
    return found
