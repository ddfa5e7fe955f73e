"""One source's way into the cache and out of it. Whatever goes wrong there costs time, and never the load."""

import contextlib
from dataclasses import dataclass, field

from graphfeed_common import inputs
from graphfeed_common.load_request import is_python
from graphfeed_protos.errors import LoadError

from ..memory import OutOfMemoryError
from ..options import SourceOptions
from ..progress import Progress
from ..rules.packed import Packed, read_pack, write_pack
from .entries import Entry, Label
from .keys import key_of, own_options, place_of

_MOST_ENTRIES = 3  # of one source, each under other options
_UNSEEN = (
    " It cannot see changes in environment variables, on the network, or in files that your code opens through a "
    "C library (HDF5, LMDB, Arrow). After those, run `data-server cache --clear`."
)


@dataclass
class CachedSource:
    options: SourceOptions
    progress: Progress
    earlier: list["CachedSource"]  # the sources that the same load reads before it
    packed: Packed | None = None  # once it has been found
    notes: list[str] = field(default_factory=list)  # its load's own
    inputs: list[list[str]] = field(default_factory=list)
    news: str = ""  # whether this start has used the cache
    may_save: bool = False

    def __post_init__(self) -> None:
        options, request = self.options, self.options.request
        self.runs_code = bool(options.code) or request.trust or is_python(options.source.location)
        before = [each for each in self.earlier if each.runs_code and self.runs_code]
        self._key: str = key_of(options) + "".join(f"-{each._key}" for each in before)
        company = [each.entry.folder.name for each in before]
        self.entry: Entry = Entry.of(request.cache, place_of(options), [*own_options(options), *company])
        self._why_not = "it has no entry for this source and these options"

    def find(self, *, mapped: bool) -> bool:
        """It takes no lock, so that many nodes can read at once."""
        if not (label := self.entry.label()):
            return False
        if label.key != self._key:
            self._why_not = "its files, an earlier source, the working folder or graphfeed have changed"
        elif changed := inputs.first_changed(label.inputs):
            self._why_not = f"{changed} has changed"
        else:
            self._open(label, mapped)
        return self.packed is not None

    def forget(self, why: str) -> None:
        self.packed, self.notes, self.inputs, self.news = None, [], [], ""
        self._why_not = why if self.entry.label() else self._why_not

    def lock(self, held: contextlib.ExitStack) -> None:
        def wait() -> bool:
            self.progress.enter("waiting for another job to cache")
            return True

        self.progress.begin(self.options.source.name, 0)
        try:
            self.may_save = held.enter_context(self.entry.locked(wait))
        except OSError as error:
            self._give_up(error)

    def make_room(self) -> None:
        """Before the load, so that the disk need not hold the old entry and the new."""
        files = self._key.partition("-")[0]
        others = [(each, each.label()) for each in self.entry.others_of_its_source()]
        fresh = [
            each
            for each, label in others
            if label and label.key.startswith(files) and not inputs.first_changed(label.inputs)
        ]
        try:
            self.entry.empty()
            self.entry.pack.mkdir()
            for each, _ in others:
                if each not in fresh[: _MOST_ENTRIES - 1]:
                    each.remove()
        except OSError as error:
            self._give_up(error)

    def save(self, packed: Packed) -> None:
        options = self.options
        matched = {part: sorted(each.matched) for part, each in {"": options.whole, **options.parts}.items()}
        load = {"notes": self.notes, "has_outline": packed.outline is not None}
        load |= {"matched": matched, "parts": list(options.parts)}
        try:
            write_pack(packed, self.entry.pack, self.progress)
            facts = place_of(options), own_options(options), self._key, self.inputs, self.entry.manifest(), load
            self.entry.write_label(Label(*facts))
            self.news = f"not from the cache, because {self._why_not}. Saved it in {self.entry.folder}"
        except OSError as error:
            self._give_up(error)

    def _open(self, label: Label, mapped: bool) -> None:
        self.progress.begin(self.options.source.name, self.entry.size())
        try:
            before = self.entry.manifest()
            packed = read_pack(self.entry.pack, self.progress, mapped=mapped, limit=None)
            if not label.manifest == before == self.entry.manifest():
                raise LoadError("it is not the pack that was saved")
        except OutOfMemoryError:
            raise
        except (LoadError, OSError) as error:
            self._why_not = f"its entry cannot be read ({str(error).splitlines()[0].rstrip('.')})"
            return
        packed.outline = packed.outline if label.load["has_outline"] else None
        self.packed, self.notes, self.inputs = packed, label.load["notes"], label.inputs
        self.options.whole.matched.update(*label.load["matched"].values())
        for part in label.load["parts"]:
            self.options.for_part(part).matched.update(label.load["matched"][part])
        self.news = self.news or f"from the cache in {self.entry.folder}.{_UNSEEN * bool(label.inputs)}"
        self.entry.note_use()

    def _give_up(self, error: OSError) -> None:
        self.may_save = False
        self.news = (
            f"warning: not cached, because {self.entry.folder.parent} cannot be written "
            f"({error.strerror or error}). Mend that, or give --cache another folder."
        )
