"""What can be checked of docker/ without a Docker engine."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from flinkml_opt import __version__
from scripts.flink_cluster import OUR_POOL, RELEASES, install
from tests.flink.support import require_java
from tests.support import ROOT, require

DOCKER = ROOT / "docker"


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    require(
        shutil.which(command[0])
        and not subprocess.run([*command, "version"], capture_output=True).returncode,
        "Docker Compose is not installed",
    )
    command += ["--file", DOCKER / "compose.yaml", "--profile", "driver", "config", "--format", "json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)["services"]


@pytest.mark.server
def test_compose_pairs_each_task_manager_with_a_pool_that_shares_the_work_volume(services):
    for number in "12":
        for name in ("pool", "taskmanager"):
            assert services[f"{name}-{number}"]["network_mode"] == f"service:host-{number}"
        assert OUR_POOL in services[f"pool-{number}"]["entrypoint"]
        assert services[f"pool-{number}"]["volumes"] == services["driver"]["volumes"]
        assert services[f"pool-{number}"]["user"] == services["driver"]["user"]


@pytest.mark.server
def test_compose_runs_nothing_as_root_and_publishes_on_loopback_only(services):
    stages = re.findall(r"^FROM \S+ AS (\w+)", (DOCKER / "Dockerfile").read_text(), re.MULTILINE)
    for service in services.values():
        assert service["user"] not in ("root", "0")
        assert service["image"].endswith(f":{__version__}")
    builders = [service for service in services.values() if "build" in service]
    assert sorted(each["image"] for each in builders) == sorted({each["image"] for each in services.values()})
    assert all(each["build"]["target"] in stages for each in builders)
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == [
        "127.0.0.1"
    ]


def test_the_dockerfile_copies_what_exists_and_has_the_tested_flink():
    text = (DOCKER / "Dockerfile").read_text()
    assert f"FROM flink:{RELEASES['2.1']}-" in text
    copies = re.findall(r"^COPY (?!--from)(?:--chown\S+ )?(.+) \S+$", text, re.MULTILINE)
    sources = " ".join(copies).split()
    assert len(sources) >= 5
    admitted = (DOCKER / "Dockerfile.dockerignore").read_text().split()
    for source in sources:
        assert (ROOT / source).exists()
        assert f"!{source.partition('/')[0]}" in admitted


@pytest.mark.cluster
def test_our_configuration_survives_the_tool_with_which_the_entry_point_adds_flink_properties(tmp_path):
    def flat(settings, prefix=""):
        for key, value in settings.items():
            yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]

    def settings():
        return dict(flat(yaml.load((tmp_path / "config.yaml").read_text(), yaml.BaseLoader)))

    require_java()
    assert "ENTRYPOINT []" not in (DOCKER / "Dockerfile").read_text()
    shutil.copy(DOCKER / "flink" / "config.yaml", tmp_path)
    home, before, slots = install("2.1"), settings(), "taskmanager.numberOfTaskSlots"
    tool = ["bash", home / "bin/config-parser-utils.sh", tmp_path, home / "bin", home / "lib"]
    subprocess.run([*tool, f"-D{slots}=4"], check=True, timeout=120)
    assert settings() == {**before, slots: "4"}


def test_the_constraints_pin_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.search(r"/src\[(.*)\]", (DOCKER / "Dockerfile").read_text())[1].split(",")
    wanted = [
        *project["dependencies"],
        *(each for x in extras for each in project["optional-dependencies"][x]),
    ]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (DOCKER / "constraints.txt").read_text(), re.MULTILINE))
    for requirement in map(Requirement, wanted):
        assert pins[requirement.name] in requirement.specifier


def test_the_cron_job_runs_alone_and_not_as_root():
    schedule = yaml.safe_load((DOCKER / "cronjob.yaml").read_text())["spec"]
    pod = schedule["jobTemplate"]["spec"]["template"]["spec"]
    assert schedule["concurrencyPolicy"] == "Forbid"
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["containers"][0]["image"] == f"flinkml-opt:{__version__}"
