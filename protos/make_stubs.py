"""Writes the stubs of graphfeed.proto, or with --check, fails if they are out of date.

protoc's own Python output refuses any protobuf or grpcio older than itself, and trainers pin both.
A serialized descriptor works on all of them.
"""

import sys
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2
from grpc_tools import protoc

ROOT = Path(__file__).parent
TEMPLATE = """\
# Generated from graphfeed.proto by `make stubs`. Do not edit.
from google.protobuf import descriptor_pool
from google.protobuf.internal import builder

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(
{descriptor}
)
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
"""


def generate() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--descriptor_set_out={scratch}/set", f"--pyi_out={scratch}"]
        if protoc.main(["protoc", f"-I{ROOT}", *outputs, "graphfeed_protos/graphfeed.proto"]):
            sys.exit("protoc failed")
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(scratch, "set").read_bytes())
        types = Path(scratch, "graphfeed_protos/graphfeed_pb2.pyi").read_text()
    serialized = files.file[0].SerializeToString()
    lines = [f"    {serialized[at : at + 60]!r}" for at in range(0, len(serialized), 60)]
    return {"graphfeed_pb2.py": TEMPLATE.format(descriptor="\n".join(lines)), "graphfeed_pb2.pyi": types}


def main() -> None:
    for name, text in generate().items():
        path = ROOT / "graphfeed_protos" / name
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} does not match graphfeed.proto. Run `make stubs`.")


if __name__ == "__main__":
    main()
