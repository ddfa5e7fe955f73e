"""Strategies for the structure of a sample, and samples drawn to fit one."""

import collections

import numpy as np
import torch
from hypothesis import strategies as st
from torch_geometric.data import Data, HeteroData

Pair = collections.namedtuple("Pair", "first second")


def random_bits(dtype, shape, rng):
    """Any bits at all, NaNs with payloads among them; or small numbers, which rest narrower."""
    count = int(np.prod(shape))
    if dtype == torch.bool or rng.random() < 0.6:
        return torch.tensor([rng.choice([0, 1, 200, 70000]) for _ in range(count)]).to(dtype).reshape(shape)
    size = torch.empty(0, dtype=dtype).element_size()
    return torch.tensor(list(rng.randbytes(count * size + size)), dtype=torch.uint8).view(dtype)[1:].reshape(shape)


DTYPES = [torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.int16, torch.uint8, torch.bool]
NUMBERS = [0, 1, -1, 300, 2**40, 2**62, True, False, 0.5, 0.1, -0.0, 1.25e300, 420123.456789, float("inf")]
KEYS = ["x", "edge_index", "edges", "y", "a.b", "é", "batch"]
SHAPES = st.lists(st.sampled_from([None, None, 0, 1, 2, 3]), max_size=3)
PLAIN = st.one_of(
    st.tuples(st.just("numbers"), st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3), SHAPES),
    st.tuples(st.just("one of"), st.lists(st.sampled_from(["", "text", None, 2**70, [1, [2]], 1.5]), min_size=1)),
)
RICH = st.one_of(
    PLAIN,
    st.tuples(st.sampled_from(["tensor", "numpy"]), st.sampled_from(DTYPES), SHAPES),
    st.tuples(st.just("tensor"), st.sampled_from([torch.bfloat16, torch.complex64]), SHAPES),
    st.tuples(st.just("tuples"), st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=2), SHAPES),
    st.tuples(st.sampled_from(["sparse", "data", "hetero"])),
    st.tuples(
        st.just("one of"),
        st.lists(
            st.sampled_from(
                [
                    np.float32(1.5),
                    np.int16(-3),
                    b"raw",
                    {1, 2},
                    1j,
                    np.array(["a", "bc"]),
                    np.array([1, None]),
                    (1, "a"),
                ]
            ),
            min_size=1,
        ),
    ),
)


def trees(leaves, containers):
    def around(inner):
        children = st.lists(inner, min_size=1, max_size=3)
        return st.tuples(st.sampled_from([*containers, "either", "some keys"]), children)

    return st.recursive(leaves, around, max_leaves=6)


def draw(tree, rng):
    kind, *details = tree
    if kind == "one of":
        return rng.choice(details[0])
    if kind == "sparse":
        dense = random_bits(torch.bool, [rng.randrange(1, 4), 3], rng).float()
        return rng.choice([dense.to_sparse, dense.to_sparse_csr])()
    if kind in ("data", "hetero"):
        pairs = random_bits(torch.int64, [rng.randrange(3), 2], rng)
        if kind == "data":
            return Data(x=random_bits(torch.float32, [2, 2], rng), edge_index=pairs, name="a")
        return HeteroData({"a": {"num_nodes": rng.randrange(9)}, ("a", "to", "a"): {"edge_index": pairs}}, y=0.1)
    if len(details) == 2:
        shape = [rng.randrange(4) if size is None else size for size in details[1]]
        if kind in ("tensor", "numpy"):
            return (
                random_bits(details[0], shape, rng) if kind == "tensor" else random_bits(details[0], shape, rng).numpy()
            )

        def nested(sizes):
            make = list if kind == "numbers" else tuple
            return make(nested(sizes[1:]) for _ in range(sizes[0])) if sizes else rng.choice(details[0])

        return nested(shape)
    items = [draw(child, rng) for child in details[0]]
    if kind == "either":
        return rng.choice(items)
    if kind == "some keys":
        return dict(rng.sample(list(zip(KEYS, items)), rng.randrange(len(items) + 1)))
    if kind == "named":
        return Pair(items[0], items[-1])
    keyed = {"dict": zip(KEYS[::-1], items), "ordered": zip([7, ("a", 1), 2.5], items)}
    return {"dict": dict, "ordered": collections.OrderedDict, "tuple": tuple, "list": list}[kind](
        keyed.get(kind, items)
    )


def draw_samples(tree, rng):
    return [None if rng.random() < 0.1 else {"top": draw(tree, rng)} for _ in range(rng.randrange(1, 12))]
