"""The dataset that a trainer iterates over."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from graphfeed_common.rank_settings import plan_settings
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.errors import UsageError, choices

from . import _sampling
from ._batch.delivery import resolve_device
from ._batch.session import Counters, Session, warn
from ._changes.session import ChangingSession, samples_at
from ._distributed import ranks
from ._distributed import selection as selections
from ._distributed.cursor import Claim, Cursor, Epochs, Reader
from ._distributed.position import Position
from ._distributed.selection import Selection
from ._distributed.state import has_spare_nodes, read_state, write_state
from ._info import DatasetInfo, Stats, field_info
from ._integrations import hugging_face, lightning, lightning_fit, loaders
from ._integrations.pyg_transforms import warn_of_pyg_transform
from ._integrations.remade import Origin, remade_warnings
from ._options import Budget, Settings, whole_number
from ._pass import Pass, Steps
from ._samples import Samples
from ._take import Taker
from ._transport.column import fetch_column
from ._transport.link import Link


class RemoteGraphDataset(IterableDataset[Any]):
    """This rank's share of a served dataset, as whole batches. It needs no DataLoader, and connects on first use.

    In the examples, a server holds ten graphs as "train":

    >>> train = RemoteGraphDataset("train", batch_size=4)
    >>> for batch in train:
    ...     print(batch["sample_index"].tolist())
    [0, 1, 2, 3]
    [4, 5, 6, 7]
    [8, 9]

    Args:
        name: The dataset. Optional when the server has only one.
        batch_size: Samples in each rank's batch, or a `Budget`.
        shuffle, seed: Each epoch's order is a permutation from `seed + epoch`.
        tail: "exact" gives every sample once, "pad" what DistributedSampler gives, and "drop" full steps only.
        fields: Exactly these keys.
        follow_batch: Fields that gain FIELD_batch and FIELD_ptr, which give each row's sample, as in PyG's loader.
        format: "auto" gives what went in. Or "dict", or "pyg".
        sample_transform: Called on each sample, before batching. Its random draws follow from `seed` and the epoch.
        collate_fn: Called on a step's list of samples. What it returns is the batch.
        num_workers: Processes that run those two.
        transform: Called on each batch, once it is on the device.
        device: "auto" is the current CUDA device if there is one, and otherwise the CPU.
        rank, world_size: By default Lightning's, the process group's, or else the launcher's.
        address: By default $GRAPHFEED_ADDRESS, or else the private socket.
        transport: "auto", "shm" or "grpc".
        timeout: Seconds to wait for a server that is absent, or gets nowhere.
    """

    batch_sampler = None  # Lightning looks here, and at `sampler`, for something with set_epoch
    _keeps_one_spare_node = False  # true once a state from the static plan of version 0.1 has been loaded
    _taker: Taker | None = None
    _samples: Samples | None = None
    _origin: Origin | None = None
    _lengths_read: frozenset[tuple[int, int]] = frozenset()  # each with its world size, since the latest pass

    def __init__(
        self,
        name: str | None = None,
        batch_size: int | Budget = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        tail: str = "exact",
        fields: Iterable[str] | None = None,
        follow_batch: Iterable[str] | None = None,
        format: str = "auto",
        sample_transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        transform: Callable[[Any], Any] | None = None,
        device: torch.device | str | int | None = "auto",
        rank: int | None = None,
        world_size: int | None = None,
        address: str | os.PathLike[str] | None = None,
        transport: str = "auto",
        timeout: float = 60.0,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise UsageError(f"name must be the name of a served dataset; got {name!r}. Did you mean batch_size=?")
        settings = Settings(
            batch_size,
            shuffle,
            seed,
            tail,
            fields,
            format,
            transform,
            device,
            rank,
            world_size,
            address,
            transport,
            timeout,
            follow_batch,
            sample_transform,
            collate_fn,
            num_workers,
        )
        warn_of_pyg_transform(transform)
        self._set_up(settings, Selection(), Link(name, address, transport, timeout))

    def _set_up(self, settings: Settings, selection: Selection, link: Link) -> None:
        self._settings, self._selection, self._link = settings, selection, link
        self._cursor, self._counters = Cursor(), Counters()
        self._session: Session | None = None
        self._taker = self._samples = None
        self._place_when_pickled: tuple[int, int] | None = None
        self._plan_settings: dict[str, str] | None = None
        self._keeps_one_spare_node = False
        self._origin, self._lengths_read = Origin.here(self._origin), frozenset()

    def __iter__(self) -> Iterator[Any]:
        loaders.check_caller(self)
        lightning_fit.reopen_unstarted_epoch()
        return Pass(self._open_pass, self._settings.transform, self._cursor, self._counters)

    def __len__(self) -> int:
        """The steps in an epoch: the same on every rank and in every epoch.

        >>> len(RemoteGraphDataset("train", batch_size=4))
        3
        """
        session = self._current_session()
        self._lengths_read |= {(session.steps_per_epoch, session.place[1])}
        return session.steps_per_epoch

    def __bool__(self) -> bool:
        return True  # without asking the server for a length

    @property
    def epoch(self) -> int:
        """The epoch of the next batch. It advances by itself, as an epoch's last batch is handed out.

        >>> batches = list(train)
        >>> train.epoch
        1
        """
        return self._cursor.epoch

    @property
    def step(self) -> int:
        """The batches of this epoch that have been handed out.

        >>> batch = next(iter(train))
        >>> train.step
        1
        """
        return self._cursor.position.steps_taken

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch. A position that was restored within it is kept.

        >>> train.set_epoch(5)
        >>> train.epoch
        5
        """
        epoch = whole_number("epoch", epoch, 0)
        loaders.check_caller(self)  # accelerate calls this on every rank, but may iterate on only one
        hugging_face.follow_resume(self._cursor)
        lightning_fit.reopen_unstarted_epoch()
        if fit := lightning_fit.find_fit(self, self._cursor):
            fit.load_unread_state()
            epoch = self.epoch if fit.resumes_mid_epoch else epoch
            fit.keep_epoch_open()
        self._cursor.set_epoch(epoch)

    @property
    def sampler(self) -> "RemoteGraphDataset":
        return self

    @functools.cached_property  # unlike a property, it lets a subclass have an attribute of this name
    def dataset(self) -> NoReturn:
        loaders.check_skipping()
        raise AttributeError("A RemoteGraphDataset is no DataLoader, and has no attribute 'dataset'.")

    def state_dict(self) -> dict[str, Any]:
        """The position, as plain values that are equal on all ranks. Save it with the model.

        >>> batch = next(iter(train))
        >>> state = train.state_dict()
        >>> state["epoch"], state["step"]
        (0, 1)
        """
        if self._cursor.reader is Reader.WORKER and not get_worker_info():
            raise UsageError(f"Only the loader's worker knows how far this epoch has got. {loaders.NO_WORKERS}")
        fit, description = lightning_fit.find_fit(self, self._cursor), self._link.describe()
        warn(description.dataset, self._cursor.save_warnings())
        state = self._cursor.save(repeat_latest=bool(fit and fit.is_mid_step))
        return write_state(state, description.fingerprint, dict(self._settings_of_plan()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position, under any world size. Call it on every rank.

        >>> batch = next(iter(train))
        >>> resumed = RemoteGraphDataset("train", batch_size=4)
        >>> resumed.load_state_dict(train.state_dict())
        >>> [batch["sample_index"].tolist() for batch in resumed]
        [[4, 5, 6, 7], [8, 9]]
        """
        description = self._link.describe()
        keeps_one, settings = not has_spare_nodes(state), self._settings_of_plan()
        if keeps_one != self._keeps_one_spare_node and self._spare_nodes():
            settings = plan_settings(self._request(keeps_one))
        self._cursor.restore(read_state(state, description.dataset, description.fingerprint, settings))
        fit = lightning_fit.find_fit(self, self._cursor)
        if settings != self._plan_settings:
            former = len(self) if fit else 0
            self._keeps_one_spare_node, self._plan_settings, self._session = keeps_one, settings, None
            if fit:
                fit.follow_length(former)
        if fit:
            fit.keep_epoch_open()

    def options(self, **changes: Any) -> "RemoteGraphDataset":
        """A view of the same samples with other arguments. Like every view, it starts at epoch 0.

        >>> train.options(batch_size=8, shuffle=True)
        RemoteGraphDataset('train', batch_size=8, shuffle=True)
        """
        known = [field.name for field in dataclasses.fields(Settings)]
        for name in changes.keys() - set(known):
            raise UsageError(f"options() has no setting {name}. {choices(name, known)}")
        warn_of_pyg_transform(changes.get("transform"))
        return self._view(self._selection, **changes)

    def subset(self, indices: Any) -> "RemoteGraphDataset":
        """A view of the samples with these `sample_index` values, in this order. Dropped ones are skipped.

        >>> [batch["sample_index"].tolist() for batch in train.subset([7, 2, 5])]
        [[7, 2, 5]]
        """
        own, description = self._divisible_indices(), self._link.describe()
        stored = own if self._selection.indices is None else fetch_column(self._link, "sample_index", None)
        selection = selections.subset(indices, own, stored, description.source_samples, description.dataset)
        if selection.dropped:
            warn(
                description.dataset,
                [f"the subset skips {selection.dropped:,} samples that the load dropped."],
            )
        return self._view(selection)

    def split(
        self, sizes: Sequence[float], seed: int = 0, group_by: Any = None, *, balance: bool = False
    ) -> list["RemoteGraphDataset"]:
        """Random parts, by fractions or counts. Every rank gets the same parts from the same seed.

        >>> [part.info.num_samples for part in train.split([0.8, 0.2])]
        [8, 2]

        Samples that are equal in `group_by`, a field or an array, stay together. With `balance`, such groups are
        dealt so that the parts come close to their sizes.

        >>> scaffolds = ["a"] * 6 + ["b"] * 2 + ["c"] * 2
        >>> [part.info.num_samples for part in train.split([0.8, 0.2], group_by=scaffolds, balance=True)]
        [8, 2]
        """
        own = self._divisible_indices()
        groups = self.column(group_by) if isinstance(group_by, str) else group_by
        parts, warnings = selections.split(own, sizes, seed, groups, balance)
        warn(self._link.describe().dataset, warnings)
        return [self._view(part) for part in parts]

    def weighted(self, weights: Any, num_samples: int | None = None) -> "RemoteGraphDataset":
        """A view that draws each epoch anew, with replacement. Give one weight for each sample, in `column`'s order.

        >>> only_the_last = train.weighted([0] * 9 + [1], num_samples=3)
        >>> [batch["sample_index"].tolist() for batch in only_the_last]
        [[9, 9, 9]]
        """
        return self._view(selections.weighted(self._selection, weights, self.info.num_samples, num_samples))

    def whole(self) -> "RemoteGraphDataset":
        """A view of every sample, in order, on this one process, with neither kind of transform.

        >>> share = train.options(rank=1, world_size=2)
        >>> [sum(batch["batch_size"] for batch in each) for each in (share, share.whole())]
        [5, 10]
        """
        selection = dataclasses.replace(self._selection, weights=None, draws=0, keeps_order=True)
        return self._view(
            selection, shuffle=False, tail="exact", transform=None, sample_transform=None, rank=0, world_size=1
        )

    def neighbors(self, fanouts: Any, nodes: Any = None) -> "RemoteGraphDataset":
        """A view of one large graph, whose samples are seed nodes. Its batches are those of PyG's `NeighborLoader`.

        >>> graph = train.subset([3])  # a ring of six nodes
        >>> [batch["n_id"].tolist() for batch in graph.neighbors([10, 5], nodes=[4])]
        [[4, 3, 2]]

        Args:
            fanouts: For each hop, how many incoming edges a node gets, or -1 for all. Or a dict of those by edge type.
            nodes: A mask, ids, the name of a field with either, or (type, any of them). By default all.
        """
        return self._seeds_view(_sampling.of_nodes(fanouts, nodes))

    def links(
        self, fanouts: Any, edges: Any = None, labels: Any = None, negatives: float = 1.0
    ) -> "RemoteGraphDataset":
        """A view of one large graph, whose samples are seed edges. Its batches are those of `LinkNeighborLoader`.

        >>> graph = train.subset([3])
        >>> [batch["edge_label"].tolist() for batch in graph.links([10], edges=[[0, 1], [1, 2]])]
        [[1.0, 1.0, 0.0, 0.0]]

        Args:
            fanouts: As for `neighbors`.
            edges: [2, K] node ids, the name of a field with those, or (type, either). By default the graph's own.
            labels: One for each of those edges, or the name of a field with them.
            negatives: Random pairs of nodes to add for each seed.
        """
        return self._seeds_view(_sampling.of_links(fanouts, edges, labels, negatives))

    def column(self, field: str) -> np.ndarray:
        """One value for each sample of this dataset, in its order. Also "sample_index", "num_nodes", "num_edges".

        >>> train.column("num_nodes").tolist()
        [3, 4, 5, 6, 3, 4, 5, 6, 3, 4]
        """
        return fetch_column(self._link, field, self._selection.indices)

    @property
    def samples(self) -> Samples:
        """This dataset's samples as they were saved, in `column`'s order: a read-only list, and a map-style `Dataset`.

        >>> train.subset([3, 1]).samples[0]["x"].shape
        torch.Size([6, 4])
        """
        self._refuse_for_seeds("samples")
        if self._samples is None:
            self._samples = samples_at(self._link, self._settings, self.column("sample_index"))
        return self._samples

    def take(self, positions: Any) -> Any:
        """One batch of these positions in `samples`, so that any sampler can choose. It does not move the position.

        >>> from torch.utils.data import DataLoader
        >>> loader = DataLoader(range(10), batch_sampler=[[9, 0], [4]], collate_fn=train.take)
        >>> [batch["sample_index"].tolist() for batch in loader]
        [[9, 0], [4]]
        """
        self._refuse_for_seeds("take()")
        if not self._taker:
            self._taker = Taker(self._link, self._request(False), self._settings, self._selection)
        return self._taker.take(positions, self._counters)

    def __getitem__(self, _index: Any) -> NoReturn:
        raise UsageError(
            "A RemoteGraphDataset is an iterable of batches. For one sample, use dataset.samples[i]; for a batch of "
            "your choice, dataset.take(positions); and for a part of it, subset() or split()."
        )

    @property
    def info(self) -> DatasetInfo:
        """What this dataset holds.

        >>> train.info.num_samples
        10
        """
        description, selection = self._link.describe(), self._selection
        return DatasetInfo(
            description.dataset,
            description.num_samples if selection.indices is None else len(selection.indices),
            {field.name: field_info(field) for field in description.fields},
            description.source_samples - description.num_samples if selection.dropped is None else selection.dropped,
            description.fingerprint,
        )

    def stats(self) -> Stats:
        """What this dataset has delivered since it was made.

        >>> batches = list(train)
        >>> train.stats().batches
        3
        """
        return self._counters.stats()

    def close(self) -> None:
        """Lets go of the connection, as does leaving a `with` block. Batches stay valid, and a later pass reconnects.

        >>> batch = next(iter(train))
        >>> train.close()
        >>> batch["ptr"].tolist()
        [0, 3, 7, 12, 18]
        """
        self._link.close()
        if self._taker:
            self._taker.close()

    def __enter__(self) -> "RemoteGraphDataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._settings
        own = f"RemoteGraphDataset({self._link.name!r}, batch_size={settings.batch_size}, shuffle={settings.shuffle})"
        sampling = self._link.sampling
        return f"{own}.{'links' if sampling.are_links else 'neighbors'}(...)" if sampling else own

    def __getstate__(self) -> dict[str, Any]:
        loaders.note_copy(self._cursor, self._depends_on_epoch)
        apart = {name: copy.copy(self.__dict__[name]) for name in ("_link", "_cursor", "_counters")}
        unopened = dict.fromkeys(("_session", "_taker", "_samples"))
        return self.__dict__ | apart | unopened | {"_place_when_pickled": _trainer_or_group_place()}

    @property
    def _is_random(self) -> bool:
        return bool(self._settings.shuffle) or self._selection.weights is not None

    @property
    def _depends_on_epoch(self) -> bool:
        return self._is_random or self._settings.changes_samples or self._link.sampling is not None

    def _open_pass(self) -> tuple[Claim, Steps] | None:
        cursor = self._cursor
        if not loaders.yields_here(self, cursor, self._depends_on_epoch):
            return None
        world_size, device = self._current_session().place[1], resolve_device(self._settings.device)
        name = self._link.describe().dataset
        hugging_face.follow_resume(cursor)
        lightning_fit.restart_validation()
        fit = lightning_fit.find_fit(self, cursor)
        if fit and fit.is_fetching:
            warn(name, fit.settle_position(world_size))
        if not (claim := cursor.begin_pass(world_size)):
            return None
        session, start = self._current_session(), claim.position  # a state may have brought another plan
        fetched = start._replace(epoch=0) if lightning.is_overfitting() else start
        steps = session.begin(fetched)
        if fit and fit.is_fetching:
            fit.expect(steps - start.step)
        warn(name, [*self._repeat_warnings(session, is_followed=bool(fit)), *self._length_warnings(session)])
        if start.step > steps:
            raise UsageError(f"This state is past the epoch's end: step {start.step} of {steps}. Load it unchanged.")
        cursor.last = start._replace(step=max(steps - 1, 0))
        if start.step == steps:
            cursor.advance(claim, Position(start.epoch + 1))
            return None
        return claim, zip(start.after_each(steps), session.batches(fetched, steps, device, self._counters))

    def _repeat_warnings(self, session: Session, *, is_followed: bool) -> list[str]:
        """`is_followed` says that Lightning sets this dataset's epoch."""
        cursor, settings = self._cursor, self._settings
        messages = cursor.repeat_warnings(self._is_random)
        begins_by_itself = cursor.epochs is Epochs.AUTOMATIC and not cursor.is_restored and not cursor.epoch
        if not (begins_by_itself and self._is_random and self._origin):
            return messages
        if lightning.trainer_place():
            return messages + ([] if is_followed else lightning.hidden_dataset_warnings())
        if ranks.is_restarted():
            messages.append(
                "this job has been restarted, and this dataset begins at epoch 0. If the model goes on from a "
                "checkpoint, it sees earlier orders again: call load_state_dict() or set_epoch() first."
            )
        # Other weights still get the same random numbers.
        plan = tuple(value for name, value in self._settings_of_plan().items() if name != "weights")
        delivery = str(settings.fields), settings.format, settings.transport, settings.num_workers, session.place
        return messages + remade_warnings(self._origin, (self._link.describe().fingerprint, plan, delivery), cursor)

    def _length_warnings(self, session: Session) -> list[str]:
        read, self._lengths_read, world_size = self._lengths_read, frozenset(), session.place[1]
        return [
            f"len() gave {length:,} steps for a world size of {size}, but this pass is for {world_size}, where an "
            f"epoch has {session.steps_per_epoch:,}. A schedule that was sized by it is wrong. Read len() once the "
            "process group exists, or pass world_size=. Under Lightning, use trainer.estimated_stepping_batches."
            for length, size in sorted(read)
            if size != world_size and length != session.steps_per_epoch
        ]

    def _view(self, selection: Selection, **changes: Any) -> "RemoteGraphDataset":
        settings = dataclasses.replace(self._settings, **changes)
        if self._link.sampling:
            _sampling.check_settings(settings)
        link = self._link.sibling(changes.get("address", self._link.address), settings.transport, settings.timeout)
        if self._selection.keeps_order:
            selection = dataclasses.replace(selection, keeps_order=True)
        view = copy.copy(self)
        view._set_up(settings, selection, link)
        return view

    def _seeds_view(self, sampling: pb.Sampling) -> "RemoteGraphDataset":
        self._refuse_for_seeds("neighbors() or links()")
        _sampling.check_settings(self._settings)
        if self._selection.weights is not None:
            raise UsageError("Weights are for seeds. Call neighbors() or links() first, and then weighted().")
        if self._selection.indices is not None:
            sampling.graph.extend(self._selection.indices[:2].tolist())
        view = self._view(Selection())
        view._link.turn_to_seeds(sampling)
        return view

    def _refuse_for_seeds(self, what: str) -> None:
        if self._link.sampling:
            raise UsageError(
                f"This view's samples are seeds, so it has no {what}. Use the dataset that it was made from, or to "
                "choose among its seeds, subset()."
            )

    def _divisible_indices(self) -> np.ndarray:
        if self._selection.weights is not None:
            raise UsageError(
                "A weighted dataset cannot be divided. Call split() or subset() first, and then weighted()."
            )
        return self.column("sample_index")

    def _spare_nodes(self) -> int:
        """What this Budget has to leave for filler on this data, or 0 if one node is enough."""
        size = self._settings.batch_size
        return self._link.describe().spare_nodes if isinstance(size, Budget) and size.static and size.nodes else 0

    def _request(self, keeps_one_spare_node: bool) -> pb.StreamRequest:
        request, selection = self._settings.request(), self._selection
        if self._link.sampling:
            request.sampling.CopyFrom(self._link.sampling)
        if not keeps_one_spare_node and (spare := self._spare_nodes()):
            request.budget.spare_nodes = spare
        if selection.keeps_order and request.HasField("token_budget") and not self._is_random:
            request.token_budget.keeps_order = True
        if selection.indices is not None:
            request.subset = selection.indices.tobytes()
        if selection.weights is not None:
            request.weights, request.draws = selection.weights.tobytes(), selection.draws
        return request

    def _settings_of_plan(self) -> dict[str, str]:
        self._plan_settings = self._plan_settings or plan_settings(self._request(self._keeps_one_spare_node))
        return self._plan_settings

    def _current_session(self) -> Session:
        inherited = self._place_when_pickled if get_worker_info() else None
        place = ranks.find_rank(self._settings.rank, self._settings.world_size, _trainer_or_group_place() or inherited)
        if not self._session or self._session.place != place:
            request = self._request(self._keeps_one_spare_node)
            request.rank, request.world_size = place
            if self._settings.changes_samples:
                self._session = ChangingSession(self._link, request, self._settings, self._selection)
            else:
                self._session = Session(self._link, request)
        return self._session


def _trainer_or_group_place() -> tuple[int, int] | None:
    return lightning.trainer_place() or ranks.from_process_group()
