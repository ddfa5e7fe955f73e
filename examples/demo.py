"""What `make demo` runs: python demo.py [SOURCE]. Without a source, it generates graphs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as folder:
    source = sys.argv[1] if len(sys.argv) > 1 else f"{folder}/graphs.pt"
    if len(sys.argv) == 1:
        subprocess.run([sys.executable, HERE / "demo_graphs.py", source], check=True)
    trainer = ["torchrun", "--standalone", "--nproc-per-node", "2", os.path.relpath(HERE / "demo_train.py")]
    command = ["data-server", "run", source, "--", *trainer]
    print("$", *command, flush=True)
    sys.exit(subprocess.run(command, env={"OMP_NUM_THREADS": "1"} | os.environ).returncode)
