"""The guide's pod, before a real API server."""

import json

import pytest

from support.clusters import kubernetes, recipe


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    path = "/api/v1/namespaces/default/pods?dryRun=All&fieldValidation=Strict"
    with kubernetes(tmp_path_factory.mktemp("kubernetes")) as ask:
        yield lambda text: json.loads(
            ask(path, "-H", "Content-Type: application/yaml", "--data-binary", "@-", input=text)
        )


def test_the_pod_is_admitted_as_written(submit):
    pod = submit(recipe("yaml"))
    assert pod["kind"] == "Pod", pod
    assert pod["spec"]["initContainers"][0]["restartPolicy"] == "Always", "the API server should keep the sidecar"


@pytest.mark.parametrize(
    ("right", "wrong"), [("sizeLimit", "sizelimit"), ("name: shm, mountPath", "name: x, mountPath")]
)
def test_a_slip_in_it_would_be_refused(submit, right, wrong):
    assert submit(recipe("yaml").replace(right, wrong))["status"] == "Failure"
