"""Collates samples that a user's function has changed, into the bytes that the server would have sent for them.

places -> tensors -> graphs -> fields -> program. A field that the store has keeps its rule. A new one gets the rule
that its name and form suggest.
"""

from .collator import Collator, Packed
from .stored import StoredRules

__all__ = ["Collator", "Packed", "StoredRules"]
