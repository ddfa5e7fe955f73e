"""`pack`."""

import signal
from pathlib import Path

from graphfeed_common.load_request import LoadRequest
from graphfeed_protos.errors import LoadError
from graphfeed_protos.text import printable

from ..load import Loader
from ..options import Options
from ..progress import Progress
from ..rules.packed import Packed, write_pack
from ..store.pack import claim_folder
from . import own_signals
from .inspect import summaries
from .show_progress import showing


def pack_source(request: LoadRequest, folder: Path) -> None:
    own_signals.handle(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are removed
    options = list(Options.for_dataset(request, request.sources[0].name).plain.values())
    try:
        with claim_folder(folder), showing(progress := Progress()):
            loader = Loader(request, progress, spill_to=folder)
            loader.load()
            write_pack(Packed(loader.by_source[request.sources[0]], loader.held[0].outline, options), folder, progress)
    except OSError as error:
        raise LoadError(
            f"{printable(folder)}: {error.strerror or error}.\nFix that, or choose another folder."
        ) from None
    print("\n".join([*summaries(loader), f"Packed into {printable(folder)}"]))
