"""The guide's jobs, in a real Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.clusters import recipe, slurm
from support.graphs import random_graphs, save
from support.servers import ROOT

COUNT = 50

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cluster():
    with slurm(Path(tempfile.mkdtemp())) as running:
        yield running


@pytest.fixture
def project(tmp_path):
    save(random_graphs(COUNT), tmp_path / "train.pt")
    shutil.copy(Path(__file__).with_name("train.py"), tmp_path)
    return tmp_path


def submit(cluster, project, script, *flags):
    (project / "job.sh").write_text(script)
    done = cluster.run("sbatch", "--wait", "--output=log", *flags, "job.sh", cwd=project, check=False, timeout=240)
    assert done.returncode == 0, done.stderr + "".join(log.read_text() for log in project.glob("log"))
    return ranks_in(project)


def ranks_in(project):
    ranks = [json.loads(path.read_text()) for path in project.glob("rank-*.json")]
    for shares in zip(*(rank["epochs"] for rank in ranks)):
        assert sorted(index for share in shares for index in share) == list(range(COUNT))
    return ranks


def test_the_recipe_trains_on_two_nodes_with_a_server_each(cluster, project):
    ranks = submit(cluster, project, recipe("sh").replace("--nproc-per-node 8", "--nproc-per-node 2"))
    assert sorted(rank["node"] for rank in ranks) == ["node1", "node1", "node2", "node2"]
    assert len({rank["server"] for rank in ranks}) == len({(rank["node"], rank["server"]) for rank in ranks}) == 2


def test_the_recipes_step_gets_all_the_cores_that_the_job_asks_for(cluster, project):
    script = re.sub(r"data-server run .*", "env -u OMP_NUM_THREADS nproc >cores", recipe("sh"), flags=re.S)
    submit(cluster, project, script.replace(" --gpus-per-node=8", ""), "-psmall", "-N1", "-c2", "--mem=1G")
    assert (project / "cores").read_text() == "2\n"


def test_tasks_that_are_bound_to_a_core_share_a_server_that_is_not(cluster, project):
    (command,) = re.findall(r"`(srun data-server run .*?)`", (ROOT / "docs/guides/clusters.md").read_text())
    script = f"#!/bin/bash\nexport SLURM_CPU_BIND=threads\n{command}\n"
    ranks = submit(cluster, project, script, "-psmall", "--ntasks=2")
    assert [(rank["cores"], rank["server_cores"]) for rank in ranks] == [(1, os.cpu_count())] * 2
    assert ranks[0]["server"] == ranks[1]["server"]


def test_plain_python_in_a_job_of_several_tasks_is_one_rank(cluster, project):
    script = "#!/bin/bash\ndata-server run train.pt -- python train.py\n"
    assert len(submit(cluster, project, script, "-psmall", "--ntasks=2")) == 1


@pytest.mark.parametrize("shell", ["srun -psmall -n2 --pty bash --norc", "salloc -psmall -n2"])
def test_python_in_an_interactive_shell_is_one_rank(cluster, project, shell):
    typed = f"data-server run train.pt -- {sys.executable} train.py </dev/null; exit\n"  # a .bashrc may change PATH
    with subprocess.Popen(
        cluster.command("script", "-qec", shell, "log", cwd=project),
        env=os.environ | cluster.env | {"SHELL": "/bin/bash"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    ) as terminal:
        print(typed, file=terminal.stdin, flush=True)
        terminal.wait(180)
    assert len(ranks_in(project)) == 1, (project / "log").read_text()
