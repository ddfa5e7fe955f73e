# TEMPORARY, never committed
from types import SimpleNamespace as Holding
holding_of_source = None
def holding_of_dataset(address, dataset, fingerprint, transport, timeout):
    import sys
    from graphfeed_common.contents import Collection
    return Holding(outline=Collection(REG[str(address)][dataset].store), check=None)
REG = {}
