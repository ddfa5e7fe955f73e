"""The container recipes, checked without a container engine."""

import json
import os
import re
import subprocess

import psutil
import pytest

from support.containers import Image, instructions
from support.servers import ROOT, run, wait_until
from support.sidecar import lacking, program


def services(*overrides):
    files = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *overrides)]
    done = run(program("docker-compose"), *files, "config", "--format=json", env={"GRAPHFEED_EPOCHS": "2"})
    return json.loads(done.stdout)["services"]


def test_the_services_share_one_volume_and_nothing_else():
    found = services("compose.gpu.yaml")
    for service in found.values():
        assert (ROOT / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
        assert [(volume["source"], volume["target"]) for volume in service["volumes"]] == [
            ("sockets", "/run/graphfeed")
        ]
        assert not {"ipc", "pid", "privileged"} & service.keys() and not service["user"].startswith("0")
    assert found["trainer"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert "deploy" not in found["server"]


def test_what_the_dockerfile_copies_exists_and_is_not_ignored():
    sources = [source for kind, rest in instructions() if kind == "COPY" for source in rest.split()[:-1]]
    allowed = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(sources) == sorted(allowed) and all((ROOT / source).exists() for source in sources)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_images_steps_and_composes_commands_train_in_separate_namespaces(tmp_path):
    if os.getuid() or run("unshare", "--mount", "--ipc", "--pid", "--fork", "true", check=False).returncode:
        lacking("root, and the right to make namespaces")
    found, image = services(), Image(tmp_path)
    image.build()
    target = found["server"]["volumes"][0]["target"]
    volume = image.new_volume(target)

    def container(name, words=None):
        return image.command(words or found[name]["command"], found[name]["user"], {volume: target})

    assert run(*container("server", image.health_check), check=False).returncode == 1
    with subprocess.Popen(container("server")) as server:
        try:
            wait_until(lambda: run(*container("server", image.health_check), check=False).returncode == 0, 120)
            assert {path.stat().st_uid for path in volume.iterdir()} == {10001}
            caches = [{each.name for each in cache.rglob("*.nbc")} for cache in tmp_path.glob("*/upper/var/cache")]
            assert caches[0] and all(cache == caches[0] for cache in caches), "the image should hold all compiled code"
            trained = run(*container("trainer"))
            assert re.search(r"held-out accuracy .* on 400 graphs", trained.stdout)
            psutil.Process(server.pid).children()[0].terminate()
            assert server.wait(60) == 0 and not list(volume.iterdir())
        finally:
            server.kill()
