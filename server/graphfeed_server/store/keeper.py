"""Holds all that one source has: a store for each collection of samples, and the values outside those."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphfeed_common.contents import Collection
from graphfeed_common.store import Node, Store

from ..options import Options
from .builder import Builder
from .context import Context
from .faults import Faults
from .loose import LooseValues


class SourceKeeper:
    def __init__(self, context: Context, limit: int | None, *, many_files: bool) -> None:
        """`context` is that of the first collection that is opened, and the model for the others'."""
        self._context, self._limit, self._many_files = context, limit, many_files
        self._loose = LooseValues(context)
        self._builders: dict[Collection, Builder] = {}
        self.contexts: dict[Collection, Context] = {}
        self.options: dict[Collection, Options] = {}

    def open(self, part: str, options: Options) -> tuple[Builder, Collection]:
        context = self._context
        if self.contexts:
            source = context.faults.source + (f", part {part}" if part else "")
            context = replace(context, faults=Faults(source, context.faults.skips_bad), warnings=[])
            context.faults.begin_file(source, 0)
        nobody = np.empty(0, np.int64)
        collection = Collection(Store(Node([], {}), 0, nobody, nobody, []))  # until `finish`
        self.contexts[collection], self.options[collection] = context, options
        self._builders[collection] = Builder(context, options, self._limit, many_files=self._many_files)
        return self._builders[collection], collection

    def hold(self, value: Any, name: str) -> Any:
        return self._loose.hold(value, name)

    def finish(self) -> None:
        """Once the reader has returned, and so every tensor's bytes have come."""
        self._loose.check()
        self._context.pools.clear()
        for collection in self.contexts:
            collection.store = self._builders.pop(collection).finish()
