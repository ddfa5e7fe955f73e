"""What a source comes to: one dataset or several, and the outline that `graphfeed.load` returns for it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphfeed_common.contents import Collection
from graphfeed_common.load_request import as_name
from graphfeed_common.roles import Role, has
from graphfeed_protos.errors import LoadError

from ...options import Options, SourceOptions
from ..samples import EnoughSamples, Graph, Keeper, Sink
from .as_saved import Keys, Outliner, dotted, ids_of
from .parts import Parts
from .rows import is_array, listed
from .sorting import LiveSamples, Sorter, has_ids, is_list
from .top_level import Layout, LayoutError, Objects, PartReaders


class WholeSource:
    """Its `layout` is the sink for all of the source's files, and hands it each top-level object."""

    def __init__(self, options: SourceOptions, keeper: Keeper, layout_for: Callable[[Sink, Options], Layout]) -> None:
        self._options, self._keeper, self._layout_for = options, keeper, layout_for
        self._request, self._is_glob = options.request, options.source.is_glob()
        self.layout, self._whole = self._open("", options.whole)
        self.layout.is_single = options.request.single
        self.layout.on_top, self.layout.on_parts = self._add_top, self._add_read_parts
        self.parts = {"": self._whole}  # to be batched
        self.outline: Any = self._whole  # None if --samples-only would give another
        self.notes: list[str] = []  # for whoever starts the server
        self.hint = ""  # for any error that follows
        self._is_limited = False
        self._files_are_tables: bool | None = None

    def _open(self, part: str, options: Options) -> tuple[Layout, Collection]:
        sink, collection = self._keeper.open(part, options)
        return self._layout_for(sink, options), collection

    def _add_top(self, saved: Any, objects: Objects) -> None:
        self._objects, self._sorter = objects, Sorter(objects.look)
        top = objects.look(saved)
        if self._request.single and _could_be_one_graph(top, self._sorter.look):
            self._add_single(saved, top)
        elif self._is_glob and (self.layout.many_files or self._request.samples_only):
            self._add_file_of_glob(saved, top)
        elif self._request.samples_only and self._keeps_structure(top):
            self._add_as_saved(top)
        else:
            self._add_datasets(saved, top)
        if self._is_limited:
            raise EnoughSamples

    def _add_single(self, saved: Any, top: Any) -> None:
        if self._request.samples_only and not self._is_glob and not self.layout.preprocesses:
            return self._add_as_saved(top)
        with self._filling(""):
            self._objects.add_samples([saved], self.layout)
        self.outline = self.outline if self._is_glob or self._request.samples_only else None

    def _keeps_structure(self, top: Any) -> bool:
        """--preprocess needs samples, so where it would find none, it gets those that batches have."""
        return self._objects.are_as_saved and (not self.layout.preprocesses or any(self._collections_in(top).values()))

    def _add_datasets(self, saved: Any, top: Any) -> None:
        """Also under --samples-only, for a format in which columns stand for samples."""
        parts = Parts(top, self._sorter, is_asked_for=self._request.parts)
        are_due = bool(parts.found) and self._request.parts
        if parts.are_tables() and not self.layout.preprocesses:
            are_due |= not parts.could_be_samples(may_differ=self._options.may_even_out)
        if not are_due:
            try:
                return self._add_one_dataset(saved, top, parts)
            except LayoutError as error:
                if not (parts.are_likely() or self._request.samples_only):
                    raise self._with_ways_out(error, top) from None
        self.hint = ""
        self._add_as_saved(top) if self._request.samples_only else self._add_parts(parts, top)

    def _add_one_dataset(self, saved: Any, top: Any, parts: Parts) -> None:
        layout = self.layout
        if parts.found and not has_ids(top):
            self.hint = f" If its entries ({listed(parts.found)}) are datasets of their own, pass --parts."
        with self._filling(""):
            self._objects.add_dataset(saved, layout)
        if self._is_glob:  # with one match
            self.outline = self._whole if self._is_read_alike(top) else None
        elif self._keeps_structure(top):
            self.outline = (
                None if layout.found_at is None else self._outline_around({layout.found_at: self._whole}, top)
            )

    def _add_parts(self, parts: Parts, top: Any) -> None:
        known, edits = {}, self._options.whole
        for key, name, layout in self._open_parts(parts.found):
            saved = parts.found[key]
            with self._filling(name):
                if isinstance(value := self._sorter.look(saved), dict) and self._sorter.holds_samples(value):
                    layout.found_at = ()
                    self._objects.add_samples(value.values(), layout)
                else:
                    self._objects.add_dataset(saved, layout)
            if layout.found_at is not None:
                known[(key, *layout.found_at)] = self.parts[name]
        if left_out := [key for key in parts.left_out if not edits.is_dropped(dotted((key,)))]:
            self.notes.append(f"no dataset is made of {listed(left_out)}")
        self.outline = self._outline_around(known, top) if len(known) == len(self.parts) and not self._is_glob else None

    def _add_read_parts(self, readers: PartReaders) -> None:
        if self.layout.many_files:
            raise LoadError(
                f"it has splits ({listed(readers)}), which a glob would mix up.\n"
                "Name it as a source of its own, or name one split's files with the glob."
            )
        for key, name, layout in self._open_parts(readers):
            with self._filling(name):
                readers[key](layout)
        self.outline = dict(self.parts)
        if self._is_limited:
            raise EnoughSamples

    def _open_parts(self, keys: Iterable[Any]) -> Iterator[tuple[Any, str, Layout]]:
        """Each one that is not dropped, with its name."""
        self.parts, edits = {}, self._options.whole
        for key in keys:
            if edits.is_dropped(dotted((key,))):
                continue
            if not (name := as_name(edits.new_key(dotted((key,)), "") or dotted((key,)))) or name in self.parts:
                raise LoadError(f"the key {key!r} gives its part no name of its own.\nSave it under another.")
            layout, self.parts[name] = self._open(name, self._options.for_part(as_name(dotted((key,)))))
            yield key, name, layout
        if not self.parts:
            raise LoadError("--drop leaves none of its parts.\nDrop fewer.")

    def _add_as_saved(self, top: Any) -> None:
        self.parts = {}
        if self.layout.preprocesses and not any(self._collections_in(top).values()):
            raise LoadError(
                "--preprocess takes samples one by one, and this holds none.\n"
                "Load and change it in a Python function, and name that as FILE.py:NAME."
            )
        self.outline = self._outline_of(top, self._options.whole, {})
        if self.outline is None:
            raise LoadError("it holds only None.\nCheck that this is the data that you meant.")

    def _outline_around(self, known: dict[Keys, Collection], top: Any) -> Any:
        """That of --samples-only, if these are among its collections. Otherwise None."""
        with contextlib.suppress(LoadError):  # about what no batch needs
            found = self._collections_in(top)
            if all(keys in found and (found[keys] or not self._options.changes_samples) for keys in known):
                return self._outline_of(top, self._options.unmatched(), known)
        return None

    def _collections_in(self, top: Any) -> dict[Keys, bool]:
        """With whether their items are samples. It holds nothing yet."""
        found: dict[Keys, bool] = {}
        outliner = self._outliner(self._options.unmatched(), lambda _, *item: found.update([item]), lambda *_: None)
        outliner.outline(top)
        return found

    def _outline_of(self, top: Any, edits: Options, known: dict[Keys, Collection]) -> Any:
        def collect(value: Any, keys: Keys, are_samples: bool) -> Collection:
            name = as_name(dotted(keys))
            if not (collection := known.get(keys)):
                layout, collection = self._open(name, self._options.for_part(name) if are_samples else Options())
                with self._filling(name):
                    if self._sorter.is_collated(value):
                        self._objects.add_dataset(value, layout)
                    else:
                        self._objects.add_samples(value.values() if isinstance(value, dict) else value, layout)
            collection.ids = ids_of(value, name)
            return collection

        def hold(value: Any, name: str) -> Any:
            return self._keeper.hold(self._objects.convert(value, name), name)

        return self._outliner(edits, collect, hold).outline(top)

    def _outliner(self, edits: Options, collect: Callable[..., Any], hold: Callable[..., Any]) -> Outliner:
        def preprocesses(keys: Keys) -> bool:
            return bool(self._options.unmatched(as_name(dotted(keys))).preprocess)

        return Outliner(self._sorter, edits, preprocesses, collect, hold)

    def _add_file_of_glob(self, saved: Any, top: Any) -> None:
        objects = self._objects
        if not self._request.samples_only:
            objects.add_dataset(saved, self.layout)
            self.outline = self.outline if self._is_read_alike(top) else None
        elif not objects.are_as_saved or self._sorter.is_collated(top):
            try:
                objects.add_dataset(saved, self.layout)
            except LayoutError:
                objects.add_samples([saved], self.layout)
        elif self._is_chunk(top):
            objects.add_samples(top.values() if isinstance(top, dict) else top, self.layout)
        else:
            objects.add_samples([saved], self.layout)

    def _is_read_alike(self, top: Any) -> bool:
        """Whether the file of a glob that was just read gave the samples that --samples-only finds in it."""
        if not self._objects.are_as_saved or self._sorter.is_collated(top):
            return True
        return self.layout.found_at == () if self._is_chunk(top) else self.layout.was_one_sample

    def _is_chunk(self, top: Any) -> bool:
        """Or else the file is one sample. The first dict decides for all, since the last may be too short to tell."""
        if not isinstance(top, dict) or isinstance(top, Graph):
            return is_list(top) or isinstance(top, LiveSamples)
        if self._files_are_tables is None:
            self._files_are_tables = has_ids(top) and self._sorter.holds_samples(top)
        return self._files_are_tables

    def _with_ways_out(self, error: LayoutError, top: Any) -> LoadError:
        found = Parts(top, self._sorter, is_asked_for=True).found
        self.hint = ""
        if any(self._sorter.holds_samples(self._sorter.look(part)) for part in found.values()):
            return LoadError(f"{error} To serve a dataset for each of its entries ({listed(found)}), pass --parts.")
        return LoadError(f"{error} graphfeed.load takes it as it is.") if isinstance(top, dict) else error

    @contextlib.contextmanager
    def _filling(self, part: str) -> Iterator[None]:
        try:
            yield
        except EnoughSamples:
            self._is_limited = True
        except LoadError as error:
            if not part or type(error) not in (LoadError, LayoutError):
                raise
            raise LoadError(f"part {part}: {error}") from None


def _could_be_one_graph(top: Any, look: Callable[[Any], Any]) -> bool:
    """Not so splits, which are PyG graphs or lists."""
    if not isinstance(top, dict) or isinstance(top, Graph):
        return False
    return any(
        has(key, Role.EDGES) or type(found := look(value)) is dict or is_array(found) for key, value in top.items()
    )
