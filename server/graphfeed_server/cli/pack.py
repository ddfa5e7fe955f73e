"""`pack`."""

import signal
from pathlib import Path

from graphfeed_common.load_request import LoadRequest
from graphfeed_protos.errors import LoadError

from ..load import Loader
from ..options import Options
from ..progress import Progress
from ..rules.packed import write_pack
from ..store.pack import claim_folder
from .inspect import summary
from .show_progress import showing


def pack_source(request: LoadRequest, folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are removed
    options = list(Options.for_dataset(request, request.sources[0].name).plain.values())
    try:
        with claim_folder(folder), showing(progress := Progress()):
            (dataset,) = Loader(request, progress, spill_to=folder).load()
            write_pack(dataset, folder, options, progress)
    except OSError as error:
        raise LoadError(f"{folder}: {error.strerror or error}.\nFix that, or choose another folder.") from None
    print("\n".join([*summary(dataset), f"Packed into {folder}"]))
