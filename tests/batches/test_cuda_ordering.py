"""The GPU path's copies, streams and memory, against a recording stand-in. test_cuda.py has those on a real device."""

import gc
import io
import warnings

import pytest
import torch

from support import kinds
from support.fake_cuda import FakeCuda
from support.graphs import assert_right, indices_of, random_graphs, save
from support.loads import saved
from support.servers import Server, serve_here
from support.versions import needs

GRAPHS = random_graphs(400)  # at batch 2, several times as many batches as the ring has slots

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    with Server(f"many={save(GRAPHS, folder / 'many.pt')}", *kinds.sources(folder), f"--rule={kinds.RULES}") as running:
        yield running


@pytest.fixture
def gpu(monkeypatch):
    yield (fake := FakeCuda(monkeypatch, gpus=2))
    fake.end()


def assert_whole_epoch(batches):
    for batch in batches:
        assert_right(batch, GRAPHS)
    assert indices_of(batches) == list(range(len(GRAPHS)))


@pytest.mark.parametrize("way", kinds.WAYS)
def test_a_batch_takes_one_copy_that_blocks_nothing(server, gpu, way):
    batches = list(kinds.batches_by(way, server, "cuda:1"))
    (side,) = gpu.new_streams
    assert [(copy.stream, copy.blocks) for copy in gpu.copies] == [(side, False)] * len(batches)
    assert gpu.streams[1].work and not gpu.streams[1].done, "the host should never wait for the trainer's stream"
    assert gpu.touched == {1}, "no other GPU should get a context"
    is_direct = way in ("plain", "pyg", "hetero", "strings", "take")
    assert {copy.source for copy in gpu.copies} == {"ring" if is_direct else "pinned"}
    gpu.synchronize()
    for batch, expected in zip(batches, kinds.batches_by(way, server, "cpu"), strict=True):
        kinds.assert_same_batch(batch, expected)
        assert all(gpu.of(tensor).stream is gpu.streams[1] for tensor in kinds.tensors_of(batch))


def test_a_pyg_batch_keeps_what_splits_it_on_the_host(server, gpu):
    batch, expected = (next(kinds.batches_by("hetero", server, device)) for device in ("cuda", "cpu"))
    assert not gpu.of(batch._slice_dict["paper"]["x"])
    gpu.synchronize()
    kinds.assert_same_batch(batch.to_data_list(), expected.to_data_list())


@pytest.mark.parametrize("way", ["plain", "collate_fn"])
def test_each_tensor_has_its_own_memory_and_version(server, gpu, way):
    dense = [
        each for each in kinds.tensors_of(next(kinds.batches_by(way, server, "cuda"))) if each.layout == torch.strided
    ]
    gpu.synchronize()
    versions = [tensor._version for tensor in dense[1:]]
    dense[0].zero_()
    assert [tensor._version for tensor in dense[1:]] == versions
    assert all(tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size() for tensor in dense)
    torch.save(dense, io.BytesIO())  # which refuses views of one storage with several dtypes


def test_a_kept_label_keeps_no_other_memory_on_the_device(server, gpu, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    labels = [batch["y"] for batch in server.dataset("many", 100, device="cuda")]
    assert set(gpu.allocations.values()) == set(map(gpu.of, labels))


@pytest.mark.parametrize("by_take", [False, True])
def test_a_slot_is_held_until_its_copy_is_done(server, gpu, by_take):
    with server.dataset("many", 2, device="cuda") as dataset:
        waiting = [iter(dataset) for _ in range(70)]  # more than the ring has slots
        abandoned = list(map(next, waiting))
        batches = [dataset.take([at, at + 1]) for at in range(0, 400, 2)] if by_take else list(dataset)
        assert gpu.registered
    del waiting
    gc.collect()
    assert not gpu.registered
    gpu.synchronize()
    assert_whole_epoch(batches)
    for batch in abandoned:
        assert_right(batch, GRAPHS)


def test_a_take_does_not_wait_for_its_copy_even_if_its_dataset_is_dropped(server, gpu):
    batch = server.dataset("many", device="cuda").take([3, 1])
    gc.collect()
    assert not gpu.new_streams[0].done
    gpu.synchronize()
    assert_right(batch, GRAPHS)
    list(server.dataset("many", 400, device="cuda"))
    assert not gpu.registered


def test_a_batch_belongs_to_the_stream_that_is_current_as_it_is_handed_out(server, gpu):
    batches, own = iter(server.dataset("many", 2, device="cuda", transport="grpc")), torch.cuda.Stream()
    next(batches)
    with torch.cuda.stream(own):
        batch = next(batches)
    own.synchronize()
    assert_right(batch, GRAPHS)


def test_views_share_one_side_stream_for_each_device(server, gpu):
    for device in ("cuda:0", "cuda:1"):
        for view in server.dataset("many", 200, device=device).split([0.5, 0.5]):
            list(view), view.take([0]), list(view.options(collate_fn=lambda samples: samples[0]))
    assert [stream.index for stream in gpu.new_streams] == [0, 1]


@pytest.mark.parametrize(
    ("can_register", "can_allocate", "transport", "source"),
    [(False, True, "shm", "pinned"), (False, False, "shm", "pageable"), (True, False, "grpc", "pageable")],
)
def test_a_failure_to_pin_is_counted_and_told_once(server, gpu, can_register, can_allocate, transport, source):
    gpu.can_register, gpu.can_allocate = can_register, can_allocate
    dataset = server.dataset("many", 2, device="cuda", transport=transport)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(dataset)
        dataset.take([0]), list(dataset.options(batch_size=400))
    assert ["could not pin" in str(each.message) for each in caught] == [True]
    assert dataset.stats().unpinned_batches == dataset.stats().batches == 201
    assert gpu.pending_error is None, "it would surface at the user's next kernel"
    assert {(copy.source, copy.stream) for copy in gpu.copies} == {(source, gpu.new_streams[0])}
    gpu.synchronize()
    assert_whole_epoch(batches)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_staging_alone_is_no_failure_to_pin(server, gpu, transport):
    dataset = server.dataset("odd", 4, device="cuda", transport=transport)
    assert len(list(dataset)) == 6 and dataset.stats().unpinned_batches == 0


def test_an_error_comes_after_the_batches_before_it(server, gpu):
    def fail_at_the_fourth(sample):
        if torch.equal(sample["x"], GRAPHS[3]["x"]):
            raise ValueError("bad sample")
        return sample

    seen = []
    with pytest.raises(ValueError, match="bad sample"):
        for batch in server.dataset("many", 1, device="cuda", sample_transform=fail_at_the_fourth):
            seen.append(batch)
    gpu.synchronize()
    assert indices_of(seen) == [0, 1, 2]


def test_what_has_its_own_way_to_a_device_keeps_it(server, gpu):
    def collate(samples):
        packed = torch.nn.utils.rnn.pack_sequence([each["x"] for each in samples], enforce_sorted=False)
        return samples[0]["y"], packed, samples[1]["y"]

    first, packed, last = next(iter(server.dataset("many", 2, device="cuda", collate_fn=collate)))
    gpu.synchronize()
    assert gpu.of(packed.data) and not gpu.of(packed.batch_sizes)
    assert torch.equal(first, GRAPHS[0]["y"]) and torch.equal(last, GRAPHS[1]["y"])


@needs("transformers")
def test_a_tokenizers_batch_takes_one_copy(server, gpu):
    from transformers import BatchEncoding

    dataset = server.dataset("many", 1, device="cuda", collate_fn=lambda samples: BatchEncoding(samples[0]))
    batch = next(iter(dataset))
    gpu.synchronize()
    assert type(batch) is BatchEncoding and len(gpu.copies) == 1
    kinds.assert_same_batch(dict(batch), GRAPHS[0])


def test_sampled_batches_pass_through_their_short_ring(gpu):
    graph = {"x": torch.randn(3000, 700), "edge_index": torch.randint(3000, (2, 30_000))}
    with serve_here(saved(graph), single=True) as served:
        batches, expected = (list(served.dataset(None, 300, device=each).neighbors([9, 9])) for each in ("cuda", "cpu"))
    assert [copy.source for copy in gpu.copies] == ["ring"] * 10
    gpu.synchronize()
    kinds.assert_same_batch(batches, expected)
    assert all(map(gpu.of, kinds.tensors_of(batches)))
