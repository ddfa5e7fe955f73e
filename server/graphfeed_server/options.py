"""The load options, parsed, for one dataset; and the dotted names by which they point at fields."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from graphfeed_common.batches.schema import ROOT_NAME as ROOT_NAME
from graphfeed_common.batches.schema import child_name as child_name
from graphfeed_common.batches.schema import key_text as key_text
from graphfeed_common.load_request import LoadRequest, Source
from graphfeed_common.sample_types import SUBCLASS_ANSWERS
from graphfeed_protos.dtypes import DTYPES
from graphfeed_protos.errors import LoadError, UsageError, choices
from graphfeed_protos.text import printable

T = TypeVar("T")
RULES = ("concat", "index", "stack", "pad", "list", "category")
_DTYPE_ALIASES = {"long": "int64", "double": "float64", "half": "float16"}


@dataclass(frozen=True)
class Rule:
    name: str
    argument: str = ""

    @classmethod
    def parse(cls, text: str) -> "Rule":
        name, _, argument = text.partition(":")
        if name not in RULES:
            raise UsageError(f"--rule: there is no rule {name!r}. {choices(name, RULES)}")
        if argument and name == "concat" and argument not in ("nodes", "edges"):
            raise UsageError(f"--rule: write concat, concat:nodes or concat:edges, and not {text}.")
        if argument and name not in ("index", "pad", "concat"):
            raise UsageError(f"--rule: {name} takes no argument. Leave out :{argument}.")
        rule = cls(name, argument)
        try:
            _ = rule.padding
        except ValueError:
            raise UsageError(f"--rule: {argument!r} is not a number. Write, for example, pad:-100.") from None
        return rule

    @property
    def padding(self) -> int | float:
        return parse_number(self.argument) if self.name == "pad" and self.argument else 0


def parse_number(text: str) -> int | float:
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)


class _Given(NamedTuple):
    value: Any
    typed: str  # the option as it was typed


class _ByField(Generic[T]):
    """One option's values. Asking for one marks it as matched."""

    def __init__(self, options: "Options") -> None:
        self.given: dict[str, _Given] = {}
        self._options = options

    def put(self, name: str, value: T, typed: str) -> None:
        if name in self.given:
            self._options.matched.add(self.given[name].typed)
        self.given[name] = _Given(value, typed)

    def get(self, name: str) -> T | None:
        self._options.seen[name] = None
        given = self.given and (self.given.get(name) or self.given.get(printable(name)))  # as a remedy shows it
        if not given:
            return None
        self._options.matched.add(given.typed)
        return given.value


@dataclass
class Options:
    preprocess: list[str] = field(default_factory=list)
    plain: dict[str, str] = field(default_factory=dict)  # each option as typed, and without its NAME/
    matched: set[str] = field(default_factory=set)
    seen: dict[str, None] = field(default_factory=dict)  # field names, for messages

    def __post_init__(self) -> None:
        # The first two go by the source's names, and the others by the new ones.
        self.drops, self.renames = _ByField[bool](self), _ByField[str](self)
        self.rules, self.dtypes, self.fills = _ByField[Rule](self), _ByField[str](self), _ByField[str](self)

    @classmethod
    def for_dataset(cls, request: LoadRequest, *names: str) -> "Options":
        """`names` are those that may stand in front of its options: its source's, and a part's own."""

        def own(flag: str, values: Iterable[str]) -> list[tuple[str, str]]:
            scope = request.scope_of_code if flag == "--preprocess" else lambda value: request.scope(value, names)
            scoped = [(*scope(value), f"{flag} {value}") for value in values]
            # An option for one dataset comes later, and so wins over one for all.
            found = [
                (rest, typed) for each in dict.fromkeys([None, *names]) for name, rest, typed in scoped if name == each
            ]
            options.plain.update({typed: f"{flag} {rest}" for rest, typed in found})
            return found

        options = cls()
        options.preprocess = [value for value, _ in own("--preprocess", request.preprocess)]
        for name, typed in own("--drop", request.drop):
            options.drops.put(name, True, typed)
        pairs: list[tuple[_ByField[Any], str, Sequence[str], str, Any]] = [
            (options.renames, "--rename", request.rename, "OLD=NEW", str),
            (options.rules, "--rule", request.rule, "FIELD=RULE", Rule.parse),
            (options.dtypes, "--dtype", request.dtype, "FIELD=TYPE", _parse_dtype),
            (options.fills, "--fill", request.fill, "FIELD=VALUE", str),
        ]
        for table, flag, values, form, parse in pairs:
            for value, typed in own(flag, values):
                name, _, text = (part.strip() for part in value.rpartition("="))
                if not name or not (text or table is options.fills):
                    raise UsageError(f"{typed}: write it as {form}.")
                table.put(name, parse(text), typed)
        return options

    def is_dropped(self, saved_name: str) -> bool:
        return bool(self.drops.get(saved_name))

    def new_key(self, saved_name: str, parent: str) -> str | None:
        new = self.renames.get(saved_name)
        return new.removeprefix(f"{parent}.") if new and parent else new

    def keeps_whole(self, name: str) -> bool:
        """The user wants these values as they are, so there is no need to take them apart."""
        return self.rules.get(name) == Rule("list")

    def treats_as_one(self, name: str) -> bool:
        given = [self.rules.get(name), self.dtypes.get(name), self.fills.get(name)]
        return any(each is not None for each in given)

    def fills_within(self, name: str) -> bool:
        return any(printable(f"{filled}.").startswith(printable(f"{name}.")) for filled in self.fills.given)

    def learn_names(self, name: str, saved_name: str, item_names: Sequence[str]) -> None:
        """The items of a named tuple go by their numbers, but options may use their names."""
        for table in self._tables():
            parent = saved_name if table in (self.drops, self.renames) else name
            for number, item_name in enumerate(item_names):
                alias = child_name(parent, item_name)
                self.seen[alias] = None
                for given in [each for each in table.given if f"{each}.".startswith(f"{alias}.")]:
                    table.put(child_name(parent, number) + given.removeprefix(alias), *table.given.pop(given))

    def typed(self) -> dict[str, str]:
        """The field that each option names."""
        return {given.typed: name for table in self._tables() for name, given in table.given.items()}

    def _tables(self) -> tuple[_ByField[Any], ...]:
        return self.drops, self.renames, self.rules, self.dtypes, self.fills


class SourceOptions:
    """For one source, and for each part that turns up in it."""

    def __init__(self, request: LoadRequest, source: Source) -> None:
        self.request, self.source = request, source
        self.whole = self.unmatched()
        self.parts: dict[str, Options] = {}
        others = {each.name for each in request.sources} - {source.name}
        self.code = [spec for name, spec in map(request.scope_of_code, request.preprocess) if name not in others]
        self.changes_samples = bool(self.code or self.whole.drops.given or self.whole.renames.given)
        self.may_even_out = self.changes_samples or request.skip_bad or bool(self.whole.fills.given)

    def unmatched(self, part: str = "") -> Options:
        """Whatever these match does not count."""
        return Options.for_dataset(self.request, self.source.name, self.source.name_of(part))

    def for_part(self, part: str) -> Options:
        options = self.parts[part] = self.parts.get(part) or self.unmatched(part)
        is_shadowed = len(self.parts) > 1 and self.source.name in map(self.source.name_of, self.parts)
        for typed, plain in self.whole.plain.items() if is_shadowed else ():
            if typed != plain:
                raise LoadError(
                    f"{typed} could be meant for the whole source, or for its part of the same name.\n"
                    f"Name the source apart, as in all={printable(self.source.location)}. "
                    f"The part is then all.{self.source.name}."
                )
        return options

    def arguments(self) -> dict[str, Any]:
        scoped = list(map(self.request.scope, self.request.arg))
        own = [rest for each in (None, self.source.name) for name, rest in scoped if name == each]
        return {key.strip(): _json_or_text(text) for key, _, text in (each.partition("=") for each in own)}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def check_all_matched(sources: list[SourceOptions]) -> None:
    request = sources[0].request
    options = [each for source in sources for each in (*source.parts.values(), source.whole)]
    matched = set().union(*(each.matched for each in options))
    names = [source.source.name_of(part) for source in sources for part in ("", *source.parts)]
    for spec in request.preprocess:
        if (scope := request.scope_of_code(spec)[0]) and scope not in names:
            raise LoadError(
                f"--preprocess {spec}: there is no such file, and no dataset {scope}.\n{choices(scope, names)}"
            )
    for each in options:
        for typed, name in each.typed().items():
            is_for_batches = not typed.startswith(("--drop", "--rename"))
            if typed not in matched and not (is_for_batches and request.samples_only):
                order = " --drop and --rename take the source's names, and the other options the new ones."
                known = [seen for seen in each.seen if seen and SUBCLASS_ANSWERS not in seen]
                raise LoadError(f"{typed} matches no field.\n{choices(name, known)}{order * bool(each.renames.given)}")


def _parse_dtype(text: str) -> str:
    name = text.lower().rpartition(".")[2]  # torch.float64 and np.float64 too
    if (name := _DTYPE_ALIASES.get(name, name)) not in DTYPES:
        raise UsageError(f"--dtype: there is no type {text!r}. {choices(name, DTYPES)}")
    return name
