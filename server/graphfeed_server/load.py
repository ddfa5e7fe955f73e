"""From a load request to datasets: read each source into a store, find the rules, and fingerprint."""

import contextlib
import errno
import gc
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphfeed_common.contents import Collection
from graphfeed_common.load_request import LoadRequest, Source, is_python
from graphfeed_common.store import Store
from graphfeed_protos.errors import LoadError, UsageError

from . import memory
from .options import Options, check_all_matched
from .progress import Progress
from .readers.samples import EnoughSamples
from .readers.source import SourceReader, StartOver, size_of
from .rules.assembly import build_dataset
from .rules.fingerprint import add_fingerprints
from .rules.packed import read_pack
from .rules.reserved import check_clashes
from .rules.schema import Dataset, walk
from .rules.siblings import make_alike
from .store.buffer import Allocator
from .store.builder import Builder
from .store.context import SHARE_FROM_IN_CODE, Context
from .store.faults import Faults, PlacedError
from .store.pack import is_pack


@dataclass
class HeldSource:
    """What `graphfeed.load` may ask a server for."""

    source: Source
    outline: Any  # see graphfeed_common.contents; None if it was read in a way that only suits batches


@dataclass
class Loader:
    request: LoadRequest
    progress: Progress
    limit: int | None = None  # samples to read from each source
    spill_to: Path | None = None
    maps_packs: bool = False
    held: list[HeldSource] = field(default_factory=list)  # after `load`, one for each source

    def load(self) -> list[Dataset]:
        sources = self.request.sources
        options = [Options.for_dataset(self.request, source.name) for source in sources]
        for source in sources:  # before hours of reading the first
            self._check_exists(source)
        loaded = [self._read(source, own) for source, own in zip(sources, options)]
        check_all_matched(options)
        datasets = []
        for source, read, own in zip(sources, loaded, options):
            with self._naming(source.location):
                datasets.append(read if isinstance(read, Dataset) else build_dataset(source.name, *read, own))
        del loaded, read
        make_alike(datasets)
        for source, dataset in zip(sources, datasets):
            check_clashes(dataset, source.location)
            add_fingerprints(dataset, self.progress)
            self.held.append(HeldSource(source, dataset.store and Collection(dataset.store)))
        gc.collect()
        memory.give_back()
        return datasets

    def store(self, source: Source) -> Store:
        """The samples of a source that is no pack, with no rules asked for."""
        read = self._read(source, Options.for_dataset(self.request, source.name))
        assert not isinstance(read, Dataset)
        return read[0]

    def _check_exists(self, source: Source) -> None:
        files = [] if is_python(source.location) else source.files()
        if not (files or is_python(source.location)):
            raise LoadError(f"{source.location}: no file matches.\nCheck the pattern.")
        for path in files:
            with self._naming(str(path)):
                path.stat()
        if self.request.mmap and not any(is_pack(Path(each.location)) for each in self.request.sources):
            raise UsageError(
                f"{source.location}: --mmap needs a pack, which is a folder with a manifest.json.\n"
                "Make one with `data-server pack SOURCE FOLDER`."
            )

    def _read(self, source: Source, options: Options) -> Dataset | tuple[Store, Context]:
        files = [] if is_python(source.location) else source.files()
        with self._naming(source.location):
            size = sum(map(size_of, files))
            self.progress.begin(source.name, size)
            if len(files) == 1 and is_pack(files[0]):
                return self._read_pack(source.name, files[0], options)
        with self._naming("--preprocess"):
            reader = SourceReader(options, trust=self.request.trust)
        while True:
            with contextlib.suppress(StartOver):
                return self._read_samples(source, files, options, reader)
            self.progress.begin(source.name, size)

    def _read_samples(
        self, source: Source, files: list[Path], options: Options, reader: SourceReader
    ) -> tuple[Store, Context]:
        context = Context(Faults(source.location, self.request.skip_bad), Allocator(self.spill_to), self.progress)
        builder = Builder(context, options, self.limit, many_files=len(files) > 1)
        runs_code = reader.runs_code or not files
        if runs_code:
            context.share_from = SHARE_FROM_IN_CODE

        # Our readers make no cycles, and the collector would double their time.
        with contextlib.suppress(EnoughSamples), contextlib.nullcontext() if runs_code else _collector_off():
            locations: list[Path | str] = [*files] or [source.location]
            for location in locations:
                context.faults.begin_file(str(location), builder.count)
                with self._naming(str(location)):
                    reader.read(location, builder, self.progress)
        with self._naming(source.location), _collector_off():
            return builder.finish(), context

    def _read_pack(self, name: str, folder: Path, options: Options) -> Dataset:
        mapped = self.request.mmap or self.maps_packs
        dataset, packed_with = read_pack(name, folder, self.progress, mapped=mapped, limit=self.limit)
        rules = [f"--rule {each.name}={each.full_rule}" for each in dataset.fields]
        rules += [rule.removesuffix(":0") for rule in rules]
        nodes = {node.name: node for node in walk(dataset.root)}
        options.seen.update(dict.fromkeys(nodes))
        for typed, plain in options.plain.items():
            field = options.typed().get(typed)
            if plain in packed_with or plain in rules:
                options.matched.add(typed)
            elif plain.startswith("--preprocess") or field in nodes:
                raise LoadError(
                    f"a pack's samples and rules are fixed, and this one was not made with {plain}.\n"
                    "Pack the source again with that option, or put NAME/ in front to limit it to another dataset."
                )
        return dataset

    @contextlib.contextmanager
    def _naming(self, source: str) -> Iterator[None]:
        """Makes whatever goes wrong one message that names the source."""
        try:
            yield
        except PlacedError:
            raise
        except (memory.OutOfMemoryError, MemoryError) as error:
            raise self._too_large(source, f": {error}" if isinstance(error, LoadError) else "") from None
        except LoadError as error:
            raise type(error)(f"{source}: {error}") from None
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise self._too_large(source, "") from None
            remedy = "Check the path." if isinstance(error, FileNotFoundError) else "Fix that, and start again."
            raise PlacedError(f"{error.filename or source}: {error.strerror or error}.\n{remedy}") from None

    def _too_large(self, source: str, detail: str) -> LoadError:
        remedy = "Make a pack with `data-server pack SOURCE FOLDER` and serve that with --mmap, or --drop fields."
        if self.spill_to:  # the tensors are on disk already
            remedy = (
                "Split it into smaller files and name them with a quoted glob, or pack it where there is more memory."
            )
        elif is_pack(Path(source)):
            remedy = "Serve it with --mmap, which leaves it on disk."
        return PlacedError(f"{source}: the data does not fit in memory{detail}.\n{remedy}")


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
