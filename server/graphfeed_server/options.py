"""The load options, parsed, for one dataset."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from graphfeed_common.load_request import LoadRequest
from graphfeed_protos.errors import LoadError, UsageError, choices

RULES = ("concat", "index", "stack", "pad", "list", "category")


@dataclass(frozen=True)
class Rule:
    name: str
    argument: str = ""

    @classmethod
    def parse(cls, text: str) -> "Rule":
        name, _, argument = text.partition(":")
        if name not in RULES:
            raise UsageError(f"--rule: there is no rule {name!r}. {choices(name, RULES)}")
        if argument and name not in ("index", "pad"):
            raise UsageError(f"--rule: {name} takes no argument. Leave out :{argument}.")
        rule = cls(name, argument)
        try:
            _ = rule.fill
        except ValueError:
            raise UsageError(f"--rule: {argument!r} is not a number. Write, for example, pad:-100.") from None
        return rule

    @property
    def fill(self) -> int | float:
        if self.name != "pad" or not self.argument:
            return 0
        return int(self.argument) if self.argument.lstrip("+-").isdigit() else float(self.argument)


@dataclass
class Options:
    preprocess: list[str] = field(default_factory=list)
    drops: dict[str, str] = field(default_factory=dict)  # each with the option as it was typed
    renames: dict[str, tuple[str, str]] = field(default_factory=dict)
    rules: dict[str, tuple[Rule, str]] = field(default_factory=dict)
    plain: dict[str, str] = field(default_factory=dict)  # each option as typed, and without its NAME/
    matched: set[str] = field(default_factory=set)
    seen: dict[str, None] = field(default_factory=dict)  # field names, for messages

    @classmethod
    def for_dataset(cls, request: LoadRequest, dataset: str) -> "Options":
        def own(flag: str, values: Iterable[str]) -> list[tuple[str, str]]:
            scoped = [(*request.scope(value), f"{flag} {value}") for value in values]
            # An option for one dataset comes later, and so wins over one for all.
            found = [(rest, typed) for scope in (None, dataset) for name, rest, typed in scoped if name == scope]
            options.plain.update({typed: f"{flag} {rest}" for rest, typed in found})
            return found

        options = cls()
        options.preprocess = [value for value, _ in own("--preprocess", request.preprocess)]
        options.drops = dict(own("--drop", request.drop))
        for value, typed in own("--rename", request.rename):
            old, new = _pair(value, typed, "OLD=NEW")
            options._replace(options.renames.get(old))
            options.renames[old] = (new, typed)
        for value, typed in own("--rule", request.rule):
            name, rule = _pair(value, typed, "FIELD=RULE")
            options._replace(options.rules.get(name))
            options.rules[name] = (Rule.parse(rule), typed)
        return options

    def is_dropped(self, name: str) -> bool:
        self.seen[name] = None
        if name in self.drops:
            self.matched.add(self.drops[name])
        return name in self.drops

    def new_key(self, name: str, parent: str) -> str | None:
        if name not in self.renames:
            return None
        new, typed = self.renames[name]
        self.matched.add(typed)
        return new.removeprefix(f"{parent}.") if parent else new

    def rule_for(self, name: str) -> Rule | None:
        self.seen[name] = None
        if name not in self.rules:
            return None
        self.matched.add(self.rules[name][1])
        return self.rules[name][0]

    def typed(self) -> dict[str, str]:
        """The field that each option names."""
        named = {typed: name for name, typed in self.drops.items()}
        return named | {typed: name for table in (self.renames, self.rules) for name, (_, typed) in table.items()}

    def _replace(self, earlier: tuple[object, str] | None) -> None:
        if earlier:
            self.matched.add(earlier[1])


def check_all_matched(options: list[Options]) -> None:
    matched = set().union(*(each.matched for each in options))
    for each in options:
        for typed, name in each.typed().items():
            if typed not in matched:
                order = " --drop and --rename take the source's names, and --rule the new ones." if each.renames else ""
                raise LoadError(f"{typed} matches no field.\n{choices(name, filter(None, each.seen))}{order}")


def _pair(value: str, typed: str, form: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in value.rpartition("="))
    if not left or not right:
        raise UsageError(f"{typed}: write it as {form}.")
    return left, right
