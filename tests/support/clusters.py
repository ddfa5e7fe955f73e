"""A Slurm and a Kubernetes API server of the test's own, each on a network that has nothing but loopback."""

import contextlib
import os
import re
import shlex
import subprocess

import psutil

from .servers import ROOT, run, wait_until
from .sidecar import program

NODES = {"node1": "127.0.0.11", "node2": "127.0.0.12", "small": "127.0.0.13"}


def recipe(language):
    """The first such block of the guide."""
    return re.search(rf"^```{language}\n(.*?)^```", (ROOT / "docs/guides/clusters.md").read_text(), re.S | re.M)[1]


class Sandbox:
    """Namespaces for the network, mounts and processes. Whatever runs in them ends with them."""

    def __init__(self, folder, first_process):
        self.folder, self._pid, self.env = folder, first_process, {}

    def command(self, *words, cwd=None):
        spaces = ["--net", "--mount", "--pid", "--uts"]
        return ["nsenter", f"--target={self._pid}", *spaces, f"--wdns={cwd or self.folder}", *map(str, words)]

    def run(self, *words, cwd=None, **options):
        return run(*self.command(*words, cwd=cwd), env=self.env, **options)

    def start(self, name, script):
        self.run("sh", "-c", f"({script}) >{name}.log 2>&1 </dev/null &")


@contextlib.contextmanager
def sandbox(folder):
    (folder / "hosts").write_text("127.0.0.1 localhost login\n" + "".join(f"{ip} {n}\n" for n, ip in NODES.items()))
    # With no address but 127.0.0.1, the C library resolves no name for Slurm.
    network = f"{program('ip')} link set lo up && {program('ip')} address add {NODES['node1']}/8 dev lo"
    start = f"{network} && hostname login && mount --bind hosts /etc/hosts && touch up && cat"
    spaces = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with subprocess.Popen(["unshare", *spaces, "sh", "-c", f"{start}; :"], cwd=folder, stdin=subprocess.PIPE) as outer:
        wait_until(lambda: (folder / "up").exists() or outer.poll() is not None)
        assert outer.poll() is None, "needs root, and the right to make namespaces"
        yield Sandbox(folder, psutil.Process(outer.pid).children()[0].pid)


@contextlib.contextmanager
def slurm(folder):
    """node1 and node2 claim the recipe's size, and files stand in for their GPUs. `small` has this machine's cores."""
    for name in ("state", "tmp", "gpus"):
        (folder / name).mkdir()
    for number in range(8):
        (folder / f"gpus/{number}").touch()
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "gres.conf").write_text(f"NodeName=node[1-2] Name=gpu File={folder}/gpus/[0-7]\n")
    hardware = run(program("slurmd"), "-C").stdout.splitlines()[0].partition(" ")[2]
    (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/state/%n
SlurmdParameters=config_overrides
LaunchParameters=use_interactive_step
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
MailProg=/bin/true
MpiDefault=none
GresTypes=gpu
ReturnToService=2
DebugFlags=NO_CONF_HASH
NodeName=node[1-2] Port=[7001-7002] CPUs=32 RealMemory=200000 Gres=gpu:8
NodeName=small {hardware}
PartitionName=large Nodes=node[1-2] Default=YES
PartitionName=small Nodes=small
""")
    # Slurm cannot bind tasks to cores that a node only claims.
    (folder / "unbound.conf").write_text((folder / "slurm.conf").read_text().replace("task/affinity", "task/none"))
    with sandbox(folder) as box:
        box.env = {"SLURM_CONF": f"{folder}/slurm.conf", "TMPDIR": f"{folder}/tmp"}
        files = f"--key-file={folder}/key --socket={folder}/munge.sock --pid-file={folder}/munge.pid --seed-file=seed"
        box.start("munged", f"{program('munged')} --foreground --force {files}")
        wait_until((folder / "munge.sock").exists)
        box.start("slurmctld", f"{program('slurmctld')} -D")
        for node in NODES:  # each with a name and a temporary folder of its own
            daemon = f"{program('slurmd')} -D -f {folder}/{'slurm' if node == 'small' else 'unbound'}.conf"
            script = f"hostname {node} && mount -t tmpfs tmp tmp && exec {daemon}"
            box.start(node, f"unshare --uts --mount sh -c {shlex.quote(script)}")
        wait_until(lambda: box.run("sinfo", "-hNo", "%T", check=False).stdout.split() == ["idle"] * len(NODES))
        yield box


@contextlib.contextmanager
def kubernetes(folder):
    """Only the API server: it checks and admits objects, and nothing runs them."""
    run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    (folder / "tokens").write_text("test,test,test,system:masters\n")
    flags = (
        "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --cert-dir=certs "
        "--endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens "
        "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
        "--service-account-issuer=test --disable-admission-plugins=ServiceAccount"
    )
    with sandbox(folder) as box:
        box.start("etcd", f"{program('etcd')} --data-dir=etcd")
        box.start("apiserver", f"{program('kube-apiserver')} {flags}")

        def ask(path, *words, **options):
            curl = ["curl", "--silent", "--noproxy", "*", "--cacert", "certs/apiserver.crt", "--oauth2-bearer", "test"]
            return box.run(*curl, f"https://127.0.0.1:6443{path}", *words, check=False, **options).stdout

        wait_until(lambda: '"Active"' in ask("/api/v1/namespaces/default"), 180)
        yield ask
