"""A pickle names the module of each class in it. These are the names in pickles from version 0.1."""

import sys

from . import _options
from ._batch import session
from ._distributed import cursor, selection

_MOVED = {"_position": cursor, "_selection": selection, "_session": session, "_settings": _options}
sys.modules.update({f"graphfeed.{name}": module for name, module in _MOVED.items()})
