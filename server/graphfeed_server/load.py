"""From a load request to datasets: read each source into a store, find the rules, and fingerprint."""

import contextlib
import errno
import gc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphfeed_common.contents import collections_of
from graphfeed_common.load_request import LoadRequest, Source, is_python
from graphfeed_common.roles import split_in
from graphfeed_protos.errors import LoadError, UsageError
from graphfeed_protos.text import printable

from . import memory
from .cache.loads import add_to_record, caching
from .cache.sources import CachedSource
from .options import Options, SourceOptions, check_all_matched
from .progress import Progress
from .readers.samples import EnoughSamples
from .readers.source import SourceReader, StartOver, size_of
from .rules.assembly import build_dataset
from .rules.fingerprint import add_fingerprints
from .rules.old_packs import AS_FOR_BATCHES
from .rules.packed import Packed, read_pack
from .rules.reserved import check_clashes
from .rules.schema import Dataset, walk
from .rules.siblings import make_alike
from .store.buffer import Allocator
from .store.context import SHARE_FROM_IN_CODE, Context
from .store.faults import Faults, PlacedError
from .store.keeper import SourceKeeper
from .store.pack import is_pack


@dataclass
class HeldSource:
    """What `graphfeed.load` may ask a server for."""

    source: Source
    outline: Any  # see graphfeed_common.contents; None if it was read in a way that only suits batches
    notes: list[str] = field(default_factory=list)  # for whoever starts the server


class _Part(NamedTuple):
    """A dataset that has been read, and waits for its rules."""

    source: Source
    part: str  # "" for the whole source
    build: Callable[[], Dataset]
    hint: str = ""  # for an error


@dataclass
class Loader:
    request: LoadRequest
    progress: Progress
    limit: int | None = None  # samples to read from each source
    spill_to: Path | None = None
    maps_packs: bool = False
    record: str = ""  # of what the user's code reads, if the server keeps one
    held: list[HeldSource] = field(default_factory=list)  # after `load`, one for each source
    by_source: dict[Source, dict[str, Dataset]] = field(default_factory=dict)  # and its datasets, by part

    def load(self) -> list[Dataset]:
        """No datasets under --samples-only."""
        sources = self.request.sources
        options = [SourceOptions(self.request, source) for source in sources]
        for source in sources:  # before hours of reading the first
            self._check_exists(source)
        cached = self._cached(options)
        with caching(list(cached.values()), self._find) as note_inputs:
            pending = []
            for own in options:
                pending += self._read(own, cached.get(own.source), note_inputs)
            check_all_matched(options)
            _check_names(pending)
            while pending:  # each takes what only its load needed with it
                self._build(pending.pop(0))
            for held in self.held:  # before one source can change another
                if held.source in cached:
                    self._save(cached[held.source], held)
        places = [(source, *item) for source, parts in self.by_source.items() for item in parts.items()]
        datasets = [dataset for _, _, dataset in places]
        make_alike(datasets, [dataset.name for _, part, dataset in places if part and not split_in(part)])
        for source, part, dataset in places:
            dataset.other_name = source.other_name_of(part)
            check_clashes(dataset, source.location)
            add_fingerprints(dataset, self.progress)
        gc.collect()
        memory.give_back()
        return datasets

    def _cached(self, options: list[SourceOptions]) -> dict[Source, CachedSource]:
        found: dict[Source, CachedSource] = {}
        for own in options if self.request.cache and not self.limit else ():
            with self._naming(own.source.location):
                if not is_pack(Path(own.source.location)):
                    found[own.source] = CachedSource(own, self.progress, list(found.values()))
        return found

    def _find(self, cached: CachedSource) -> bool:
        with self._naming(cached.options.source.location):
            return cached.find(mapped=self.request.mmap or self.maps_packs)

    def _save(self, cached: CachedSource, held: HeldSource) -> None:
        datasets = self.by_source[held.source]
        if cached.may_save and not cached.packed:
            for dataset in datasets.values():
                check_clashes(dataset, held.source.location)
                add_fingerprints(dataset, self.progress)
            cached.notes = held.notes
            cached.save(Packed(datasets, held.outline, []))
            if self.request.mmap and self._find(cached) and cached.packed:
                held.outline, self.by_source[held.source] = cached.packed.outline, _named(cached.packed, held.source)
        held.notes = [*held.notes, cached.news]

    def _build(self, waiting: _Part) -> None:
        with self._naming(waiting.source.location, waiting.hint):
            self.by_source[waiting.source][waiting.part] = waiting.build()

    def _check_exists(self, source: Source) -> None:
        files = [] if is_python(source.location) else source.files()
        if not (files or is_python(source.location)):
            raise LoadError(f"{printable(source.location)}: no file matches.\nCheck the pattern.")
        for path in files:
            with self._naming(str(path)):
                path.stat()
        has_pack = self.request.cache or any(is_pack(Path(each.location)) for each in self.request.sources)
        if self.request.mmap and not has_pack:
            raise UsageError(
                f"{printable(source.location)}: --mmap needs a pack, which is a folder with a manifest.json.\n"
                "Make one with `data-server pack SOURCE FOLDER`, or pass --cache."
            )

    def _read(
        self, options: SourceOptions, cached: CachedSource | None, note_inputs: Callable[..., None]
    ) -> list[_Part]:
        source = options.source
        self.by_source[source] = {}
        if cached and cached.packed:
            if self.record:
                add_to_record(cached, self.record)
            self.held.append(HeldSource(source, cached.packed.outline, cached.notes))
            datasets = _named(cached.packed, source)
            return [_Part(source, part, partial(datasets.__getitem__, part)) for part in datasets]
        spills = cached and cached.may_save and self.request.mmap
        parts = self._read_source(options, cached.entry.pack if cached and spills else self.spill_to)
        if cached:
            note_inputs(cached)
        return parts

    def _read_source(self, options: SourceOptions, spill_to: Path | None) -> list[_Part]:
        source = options.source
        files = [] if is_python(source.location) else source.files()
        with self._naming(source.location):
            size = sum(map(size_of, files))
            self.progress.begin(source.name, size)
            if len(files) == 1 and is_pack(files[0]):
                return self._read_pack(files[0], options)
        with self._naming("--preprocess"):
            reader = SourceReader(options, self.progress)
        while True:
            with contextlib.suppress(StartOver), contextlib.closing(reader):
                return self._read_samples(files, options, reader, Allocator(spill_to))
            self.progress.begin(source.name, size)

    def _read_samples(
        self, files: list[Path], options: SourceOptions, reader: SourceReader, allocator: Allocator
    ) -> list[_Part]:
        source = options.source
        context = Context(Faults(source.location, self.request.skip_bad), allocator, self.progress)
        runs_code = reader.runs_code or not files
        if runs_code:
            context.share_from = SHARE_FROM_IN_CODE
        keeper = SourceKeeper(context, self.limit, many_files=len(files) > 1)
        whole = reader.begin(keeper, files)

        # Our readers make no cycles, and the collector would double their time.
        with contextlib.suppress(EnoughSamples), contextlib.nullcontext() if runs_code else _collector_off():
            locations: list[Path | str] = [*files] or [source.location]
            for location in locations:
                context.faults.begin_file(str(location), context.faults.count + reader.pending)
                with self._naming(str(location)):
                    reader.read(location, whole)
        with self._naming(source.location):
            reader.finish(whole)
        for own in keeper.contexts.values():
            own.has_structures = reader.has_read_structures
        with self._naming(source.location), _collector_off():
            keeper.finish()
        self.held.append(HeldSource(source, whole.outline, whole.notes))
        if self.request.samples_only:
            for own in map(keeper.contexts.__getitem__, collections_of(whole.outline)):
                own.faults.check_share_of_bad()
                whole.notes += [f"warning: {warning}" for warning in own.warnings]
                whole.notes += [line for line in own.faults.summary() if line.startswith("skipped")]
            return []
        return [
            _Part(
                source,
                part,
                partial(build_dataset, source.name_of(part), each.store, keeper.contexts[each], own),
                whole.hint,
            )
            for part, each in whole.parts.items()
            for own in [keeper.options[each]]
        ]

    def _read_pack(self, folder: Path, options: SourceOptions) -> list[_Part]:
        source, mapped = options.source, self.request.mmap or self.maps_packs
        packed = read_pack(folder, self.progress, mapped=mapped, limit=self.limit)
        if not (packed.datasets or self.request.samples_only or self.maps_packs):
            raise LoadError(
                "this pack was made with --samples-only, so it has no rules for batches.\n"
                "Pass --samples-only, or pack its source again without that."
            )
        for part, dataset in _named(packed, source).items():
            _check_pack_options(dataset, packed.options, options.for_part(part))
        _check_pack_options(None, packed.options, options.whole)
        is_changed = self.request.samples_only and not packed.has_saved_samples
        self.held.append(HeldSource(source, packed.outline, [f"warning: {AS_FOR_BATCHES}"] * is_changed))
        datasets = {} if self.request.samples_only else packed.datasets
        return [_Part(source, part, partial(datasets.__getitem__, part)) for part in datasets]

    @contextlib.contextmanager
    def _naming(self, source: str, hint: str = "") -> Iterator[None]:
        """Makes whatever goes wrong one message that names the source."""
        try:
            yield
        except PlacedError as error:
            raise PlacedError(f"{error}{printable(hint)}") from None
        except (memory.OutOfMemoryError, MemoryError) as error:
            raise self._too_large(source, f": {error}" if isinstance(error, LoadError) else "") from None
        except LoadError as error:
            raise type(error)(f"{printable(source)}: {error}") from None
        except OSError as error:
            if error.errno == errno.ENOMEM:
                raise self._too_large(source, "") from None
            remedy = "Check the path." if isinstance(error, FileNotFoundError) else "Fix that, and start again."
            raise PlacedError(f"{printable(error.filename or source)}: {error.strerror or error}.\n{remedy}") from None

    def _too_large(self, source: str, detail: str) -> LoadError:
        remedy = "Make a pack with `data-server pack SOURCE FOLDER` and serve that with --mmap, or --drop fields."
        if self.spill_to:  # the tensors are on disk already
            remedy = (
                "Split it into smaller files and name them with a quoted glob, or pack it where there is more memory."
            )
        elif is_pack(Path(source)):
            remedy = "Serve it with --mmap, which leaves it on disk."
        return PlacedError(f"{printable(source)}: the data does not fit in memory{detail}.\n{remedy}")


def _named(packed: Packed, source: Source) -> dict[str, Dataset]:
    for part, dataset in packed.datasets.items():
        dataset.name = source.name_of(part)
    return packed.datasets


def _check_names(parts: list[_Part]) -> None:
    first: dict[str, Source] = {}
    for source, part, *_ in parts:
        if (other := first.setdefault(name := source.name_of(part), source)) != source:
            one, another = printable(other.location), printable(source.location)
            raise LoadError(
                f"{one} and {another} both give a dataset named {name}.\n"
                f"Name them apart, as in a={one} b={another}. A part is then called NAME.KEY."
            )


def _check_pack_options(dataset: Dataset | None, packed_with: list[str], options: Options) -> None:
    rules = [f"--rule {each.name}={each.full_rule}" for each in dataset.fields] if dataset else []
    rules += [rule.removesuffix(":0") for rule in rules]
    names = [node.name for node in walk(dataset.root)] if dataset else []
    options.seen.update(dict.fromkeys(names))
    for typed, plain in options.plain.items():
        if plain in packed_with or typed in packed_with or plain in rules:
            options.matched.add(typed)
        elif plain.startswith("--preprocess") or options.typed().get(typed) in names:
            raise LoadError(
                f"a pack's samples and rules are fixed, and this one was not made with {plain}.\n"
                "Pack the source again with that option, or put NAME/ in front to limit it to another dataset."
            )


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
