"""Runs a Dockerfile's and a compose file's own commands in Linux namespaces, where there is no container engine.

The image's root is this machine's under an overlay, so nothing that a command writes reaches the machine.
Its base is a venv that sees the packages of ours, all but graphfeed itself.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .servers import ROOT, run

BASE = "/opt/base"


def instructions():
    text = re.sub(r"^#.*\n|\\\n", "", (ROOT / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    return [tuple(line.split(" ", 1)) for line in text.splitlines() if line]


def _python_for(uid, root):
    """Python may live in a private folder, such as /root. An empty one hides that, with only Python bound into it."""
    prefixes = [Path(sys.base_prefix), Path(sys.prefix)]
    private = {folder for each in prefixes for folder in each.parents if uid != "0" and not folder.stat().st_mode & 1}
    for folder in sorted(private):
        yield ["mkdir", "-p", f"{root}{folder}"]
        yield ["mount", "-t", "tmpfs", "empty", f"{root}{folder}"]
    for prefix in prefixes:
        yield ["mkdir", "-p", f"{root}{prefix}"]
        yield ["mount", "--bind", "-o", "ro", prefix, f"{root}{prefix}"]


class Image:
    def __init__(self, folder):
        self.folder, self.layer = folder, folder / "layer"
        self.user, self.workdir, self.health_check = "0:0", "/", None
        self.env = {"PATH": f"{BASE}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "OMP_NUM_THREADS": "1"}
        self.env["GRAPHFEED_TEST_RUN"] = os.environ["GRAPHFEED_TEST_RUN"]
        self._containers = 0

    def build(self):
        self._make_base()
        arguments = {}
        for kind, rest in instructions():
            if kind in ("ARG", "ENV"):
                (arguments if kind == "ARG" else self.env).update(pair.split("=", 1) for pair in rest.split())
            elif kind == "WORKDIR":
                self.workdir = rest
                self._inside(rest).mkdir(parents=True)
            elif kind == "USER":
                self.user = rest
            elif kind == "COPY":
                *sources, target = rest.split()
                for source in sources:
                    if (ROOT / source).is_dir():
                        ignored = shutil.ignore_patterns("__pycache__")
                        shutil.copytree(ROOT / source, self._inside(self.workdir) / target, ignore=ignored)
                    else:
                        shutil.copy(ROOT / source, self._inside(self.workdir) / target)
            elif kind == "RUN":
                # pip finds its registry as it does on this machine.
                env = (dict(os.environ) if rest.startswith("pip") else {}) | arguments | self.env
                command = self._command(["sh", "-c", rest], self.user, is_build=True)
                done = subprocess.run(command, env=env | {"TMPDIR": "/tmp"}, capture_output=True, text=True)
                assert done.returncode == 0, f"{rest}\n{done.stdout}{done.stderr}"
            elif kind == "HEALTHCHECK":
                self.health_check = json.loads(rest.partition(" CMD ")[2])
            else:
                assert kind in ("FROM", "CMD"), kind

    def new_volume(self, target):
        """As Docker does, it takes its owner and mode from the image."""
        volume = self.folder / "volume"
        run("cp", "-a", self._inside(target), volume)
        return volume

    def command(self, words, user, volumes):
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return ["env", "-i", *variables, *self._command(words, user, volumes)]

    def _inside(self, path):
        return self.layer / path.lstrip("/")

    def _make_base(self):
        run(sys.executable, "-m", "venv", "--without-pip", self._inside(BASE))
        packages = Path(sysconfig.get_path("purelib"))
        for entry in packages.iterdir():
            if "graphfeed" not in entry.name and entry.name != "__pycache__":
                (self._inside(BASE) / packages.relative_to(sys.prefix) / entry.name).symlink_to(entry)
        for name, module in (("pip", "pip"), ("torchrun", "torch.distributed.run")):
            script = self._inside(BASE) / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {BASE}/bin/python -m {module} "$@"\n')
            script.chmod(0o755)

    def _command(self, words, user, volumes=None, is_build=False):
        self._containers += 1
        own = self.folder / str(self._containers)
        for name in ("root", "work"):
            (own / name).mkdir(parents=True)
        root, (uid, gid) = own / "root", user.split(":")
        upper = self.layer
        if not is_build:  # a copy, because the kernel refuses a lower layer that lies inside another
            run("cp", "-a", self.layer, upper := own / "upper")
        steps = [
            ["mount", "-t", "overlay", "overlay", "-o", f"lowerdir=/,upperdir={upper},workdir={own}/work", root],
            ["mount", "-t", "proc", "proc", root / "proc"],
            ["mount", "--rbind", "/dev", root / "dev"],
            ["mount", "--rbind", "/sys", root / "sys"],
            ["mount", "-t", "tmpfs", "-o", "size=1m", "shm", root / "dev/shm"],
            ["mount", "-t", "tmpfs", "tmp", root / "tmp"],
            *_python_for(uid, root),
            *(["mount", "--bind", source, f"{root}{target}"] for source, target in (volumes or {}).items()),
        ]
        steps.append(["exec", "chroot", f"--userspec={uid}:{gid}", root, "env", "-C", self.workdir, *words])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "sh", "-c", script]
