"""A source's or a dataset's samples, as clients get them: an outline in JSON, and where each of its arrays lies."""

import dataclasses
import json
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from graphfeed_common import sample_wire
from graphfeed_common.contents import collections_of, outline_from_json, outline_to_json
from graphfeed_common.store import FIRST_STORED, Arrays, Ref, Store
from graphfeed_common.store_json import store_to_json
from graphfeed_protos import graphfeed_pb2 as pb
from graphfeed_protos.dtypes import DTYPE_NAMES, DTYPES
from graphfeed_protos.errors import GraphFeedError, LimitError, UsageError

from ..native import address_of
from ..store.mapped_files import Guard, MappedFile, file_of
from ..store.sealed import SealedMemory
from .digests import Digests

_PART_BYTES = 2 << 20  # within gRPC's default limit on a message
_LARGEST_MESSAGE = 2**31 - 2**20


class Contents:
    memory: SealedMemory | OSError  # set once `arrays` have moved there, or could not

    def __init__(self, outline: Any, digests: Digests) -> None:
        self.arrays: list[np.ndarray] = []
        self._digests, self._fingerprint = digests, ""
        numbers: dict[int, tuple[int, np.ndarray]] = {}  # holding each array, so that no other gets its id
        uses: Counter[int] = Counter()

        def save(array: np.ndarray, count: int = 1) -> int:
            if id(array) not in numbers:
                numbers[id(array)] = len(self.arrays), array
                self.arrays.append(array if array.flags.c_contiguous else array.copy())
            uses[numbers[id(array)][0]] += count
            return numbers[id(array)][0]

        self._json = json.dumps(outline_to_json(outline, save))
        self.outline_hash = xxhash.xxh3_64_intdigest(self._json.encode())
        for collection in collections_of(outline):
            store_to_json(collection.store, lambda array: save(array, -1))
        self.outside_stores = sorted(+uses)
        self._files = [file for file in dict.fromkeys(map(file_of, self.arrays)) if file]

    @property
    def has_fingerprint(self) -> bool:
        return bool(self._fingerprint)

    @property
    def fingerprint(self) -> str:
        """Worked out when it is first needed: a server whose clients take only batches never does."""
        if not self._fingerprint:
            with self._digests.lock:
                self._fingerprint = self._fingerprint or Guard(self.arrays).read(self._hash)
        return self._fingerprint

    def status(self, name: str) -> pb.DatasetStatus:
        skipped = sum(len(store.skipped) for store in self._stores)
        return pb.DatasetStatus(
            name=name,
            num_samples=sum(store.count for store in self._stores) - skipped,
            bytes=sum(size for _, size in {(address_of(array), array.nbytes) for array in self.arrays}),
            dropped=skipped,
            mapped=bool(self._files),
            fingerprint=self.fingerprint,
        )

    def descriptors(self) -> list[int]:
        if isinstance(self.memory, OSError):
            raise GraphFeedError(
                f"The server could not put its samples in shared memory: {self.memory.strerror}. "
                'Restart it with `ulimit -f` and `ulimit -v` unlimited, or pass transport="grpc".'
            )
        return [self.memory.file.fileno(), *(file.watched.descriptor for file in self._files)]

    def message(self) -> pb.OutlineReply:
        reply = pb.OutlineReply(fingerprint=self.fingerprint, outline=self._json, outside_stores=self.outside_stores)
        places = [reply.arrays.add(dtype=DTYPE_NAMES[array.dtype], shape=array.shape) for array in self.arrays]
        if isinstance(self.memory, OSError):
            return reply
        reply.files.add(bytes=self.memory.mapping.size)
        for file in self._files:
            path = file.watched.path.encode(errors="replace").decode()
            reply.files.add(bytes=file.size, path=path, checksum=file.watched.checksum, stamp=file.verify())
        numbers: dict[MappedFile | None, int] = {file: number for number, file in enumerate([None, *self._files])}
        for array, place in zip(self.arrays, places):
            if array.size:
                home = file_of(array)
                place.file, place.offset = numbers[home], address_of(array) - (home or self.memory.mapping).address
        return reply

    def samples(self, request: pb.SamplesRequest) -> pb.SamplesReply:
        if request.collection >= len(self._stores):
            raise UsageError(f"There is no collection {request.collection}. These contents have {len(self._stores)}.")
        store = self._stores[request.collection]
        if (last := max(request.positions, default=-1)) >= store.count:
            raise UsageError(f"There is no sample {last}. The collection has {store.count}.")
        return Guard(self.arrays if self._files else ()).read(_first_samples, store, request.positions)

    def array_part(self, request: pb.ArrayPartRequest) -> pb.ArrayPartReply:
        if request.array >= len(self.arrays):
            raise UsageError(f"There is no array {request.array}. These contents have {len(self.arrays)}.")
        array = self.arrays[request.array]
        return pb.ArrayPartReply(data=Guard([array]).read(_bytes_of(array)[request.start :][:_PART_BYTES].tobytes))

    def _hash(self) -> str:
        """The same whether or not a dataset's table holds the stores' columns, and however the values rest."""
        outline = self._outline()
        known: dict[int, int] = {}  # by the id of what stands in for the values
        for collection in collections_of(outline):
            store = collection.store
            columns = (store.column(Ref(FIRST_STORED + at)).astype(np.int64) for at in range(len(store.columns)))
            hashes: list[Any] = [np.array(self._digests.of_passing(each) % 2**64, np.uint64) for each in columns]
            collection.store = dataclasses.replace(store, columns=hashes, table=None)
            for form in store.forms():
                if isinstance(form, Arrays):
                    digest, form.decimals = self._digests.of_values(form)
                    form.data = np.empty(0, DTYPES[form.dtype])
                    known[id(form.data)] = digest
        hashed = outline_to_json(outline, lambda array: known.get(id(array)) or self._digests.of(array))
        return xxhash.xxh3_128_hexdigest(json.dumps(hashed).encode())

    @cached_property
    def _stores(self) -> list[Store]:
        return [collection.store for collection in collections_of(self._outline())]

    def _outline(self) -> Any:
        for file in self._files:
            file.verify()
        return outline_from_json(json.loads(self._json), self.arrays)


def _first_samples(store: Store, positions: Any) -> pb.SamplesReply:
    encoded: list[bytes] = []
    size = 0
    for position in positions:
        if size >= _PART_BYTES:
            break
        encoded.append(sample_wire.encode(store.sample(position)))
        if (size := size + len(encoded[-1])) > _LARGEST_MESSAGE:
            raise LimitError(f"Sample {position} is too large for gRPC. Share the server's second socket, PATH.shm.")
    return pb.SamplesReply(count=len(encoded), data=b"".join(encoded))


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)
