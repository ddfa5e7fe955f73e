"""follow_batch gives what PyG's loader gives."""

import pickle

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData

from graphfeed import Budget, GraphFeedError, RemoteGraphDataset
from graphfeed_server.service.core import Core
from support.graphs import assert_same, indices_of, random_graphs
from support.loads import saved, whole
from support.resume import take
from support.servers import TRANSPORTS, Server, serve_here
from support.versions import needs

DICTS = [
    each | {"edge_attr": torch.rand(each["edge_index"].shape[1], 2), "marks": torch.rand(at % 3), "name": f"g{at}"}
    | {"weight": at / 2, "cell": torch.rand(3, 3), "extra": {"marks": torch.rand(1 + at % 2), "b": torch.rand(2)}}
    for at, each in enumerate(random_graphs(11))
]  # fmt: skip
GRAPHS = [Data(**each, num_nodes=len(each["x"])) for each in DICTS]
FOLLOWED = ["x", "edge_index", "edge_attr", "marks", "name", "weight", "cell", "extra"]


def hetero(at):
    data = HeteroData(y=torch.rand(1 + at % 2))
    data["a"].x, data["b"].x, data["b"].y = torch.rand(1 + at % 4, 2), torch.rand(2 + at % 3, 2), torch.rand(2 + at % 3)
    data["a", "to", "b"].edge_index = torch.zeros(2, at % 5, dtype=torch.int64)
    return data


HETEROS = list(map(hetero, range(11)))


def followed(store):
    return {key: value for key, value in store.items() if key.endswith(("_batch", "_ptr"))}


@pytest.fixture(scope="module")
def server():
    with Server(saved(GRAPHS, "pyg.pt"), saved(HETEROS, "hetero.pt")) as running:
        yield running


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("name", "graphs", "names"),
    [("pyg", GRAPHS, [*FOLLOWED, "num_nodes"]), ("hetero", HETEROS, ["x", "y", "edge_index"])],
)
def test_the_keys_are_those_of_pyg_and_the_batch_still_splits(server, transport, name, graphs, names):
    for batch in server.dataset(name, 4, shuffle=True, follow_batch=names, transport=transport):
        theirs = Batch.from_data_list([graphs[at] for at in batch.sample_index], follow_batch=names)
        assert_same(
            {store._key: followed(store) for store in batch.stores},
            {store._key: followed(store) for store in theirs.stores},
        )
        assert_same(
            [each.to_dict() for each in batch.to_data_list()], [each.to_dict() for each in theirs.to_data_list()]
        )


def test_dicts_are_followed_by_key_or_by_path():
    theirs = followed(Batch.from_data_list(GRAPHS, follow_batch=FOLLOWED[:-1]).to_dict())
    assert_same(followed(whole(saved(DICTS), {"follow_batch": FOLLOWED[:-1]})), theirs)
    pairs = [{"drug": each, "target": each} for each in random_graphs(5)]
    batch = whole(saved(pairs), {"follow_batch": ["x", "drug.y"]})
    assert set(followed(batch["drug"])) == {"x_batch", "x_ptr", "y_batch", "y_ptr"}
    assert_same(followed(batch["target"]), {"x_batch": batch["target"]["batch"], "x_ptr": batch["target"]["ptr"]})


def test_the_keys_come_with_their_field_unless_fields_chooses(server):
    dataset = server.dataset("pyg", 4, format="dict").options(follow_batch="marks")
    for fields, more in [
        (["marks"], ["marks_batch", "marks_ptr"]),
        (["marks", "marks_ptr"], []),
        (["marks_batch"], []),
        (["x"], []),
    ]:
        assert set(next(iter(dataset.options(fields=fields)))) == {*fields, *more}


def test_a_second_kind_of_node_keeps_its_keys_with_or_without():
    pairs = [
        {"x_s": a["x"], "edge_index_s": a["edge_index"], "x_t": b["x"], "edge_index_t": b["edge_index"]}
        for a, b in zip(random_graphs(5), random_graphs(5, seed=1))
    ]
    batch = whole(saved(pairs))
    assert set(followed(batch)) == {"x_s_batch", "x_s_ptr", "x_t_batch", "x_t_ptr"}
    assert_same(whole(saved(pairs), {"follow_batch": ["x_t"]}), batch)


def test_filler_rows_belong_to_filler_graphs(server):
    for batch in server.dataset("pyg", Budget(nodes=30, static=True), follow_batch=FOLLOWED[:4]):
        theirs = Batch.from_data_list([GRAPHS[at] for at in indices_of([batch])], follow_batch=FOLLOWED)
        for name in FOLLOWED[:4]:
            owners, ptr = batch[f"{name}_batch"], batch[f"{name}_ptr"]
            assert len(owners) == batch[name].shape[name == "edge_index"]
            assert_same(owners[batch.sample_mask[owners]], theirs[f"{name}_batch"])
            assert_same(torch.bincount(owners, minlength=batch.batch_size), ptr.diff())


def test_a_state_holds_with_or_without_it_and_a_pickle_may_lack_it(server):
    plain = server.dataset("pyg", 3, shuffle=True)
    take(plain, 1)
    following = plain.options(follow_batch=["x"])
    following.load_state_dict(plain.state_dict())
    del plain._settings.__dict__["follow_batch"]
    older = pickle.loads(pickle.dumps(plain))
    assert take(following) == take(older.options())[1:]
    assert "x_ptr" in next(iter(older.options(follow_batch=["x"])))


def test_a_wrong_name_is_refused(server):
    with pytest.raises(GraphFeedError, match=r"no field edge_atr that follow_batch.*edge_attr"):
        len(server.dataset("pyg", follow_batch=["edge_atr"]))
    with pytest.raises(GraphFeedError, match="Only a dict or a graph"):
        whole(saved([(torch.rand(2), 1)] * 3), {"follow_batch": ["0"]})
    with pytest.raises(GraphFeedError, match="follow_batch must be a list"):
        RemoteGraphDataset(follow_batch=True)


def test_a_clash_is_refused_and_its_remedy_works():
    path = saved([each | {"y_ptr": torch.rand(2)} for each in random_graphs(4)])
    with pytest.raises(GraphFeedError, match=r"field y_ptr.*--rename y_ptr=own_y_ptr"):
        whole(path, {"follow_batch": ["y"]})
    batch = whole(path, {"follow_batch": ["y"]}, rename="y_ptr=own_y_ptr")
    assert_same(batch["y_ptr"], batch["ptr"])
    assert len(batch["own_y_ptr"]) == 8


@needs("torch-geometric", "2.4")
def test_a_sparse_field_gains_nothing_as_in_pyg_and_says_so():
    graphs = [Data(x=torch.rand(n, 2), adj=torch.eye(n).to_sparse()) for n in (2, 3)]
    assert not followed(Batch.from_data_list(graphs, follow_batch=["adj"]).to_dict())
    with pytest.warns(UserWarning, match="adj is sparse, so follow_batch"):
        assert not followed(whole(saved(graphs), {"follow_batch": ["adj"]}).to_dict())


def test_a_server_that_passes_over_it_is_noticed(monkeypatch):
    dataset_for = Core.dataset_for

    def forgetful(core, request):
        if hasattr(request, "follow_batch"):
            request.ClearField("follow_batch")
        return dataset_for(core, request)

    monkeypatch.setattr(Core, "dataset_for", forgetful)
    with serve_here(saved(random_graphs(3))) as served:
        for use in (len, lambda dataset: next(iter(dataset))):
            with pytest.raises(GraphFeedError, match="too old for follow_batch"):
                use(served.dataset(follow_batch=["x"]))
