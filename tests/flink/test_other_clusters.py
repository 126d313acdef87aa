"""Clusters that serve few tests each: other versions, a fail-over, the script's, and network namespaces."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from flinkml_opt.dataflow.engines.flink import processes
from scripts.flink_cluster import Host, LocalCluster, free_port
from scripts.stores import HADOOP_JARS
from tests.flink.support import last_job, require_java, wait_until
from tests.support import ROOT, require

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("version", ["1.20", "2.2"])
def test_another_flink_is_detected_and_gets_beams_jar_by_upload(sgd, expected, tmp_path, version):
    with LocalCluster(tmp_path / "cluster", version, beam_in_lib=False) as cluster:
        run = sgd(*cluster.flags()).start()
        assert run.summary()["engine"].startswith(f"Flink {version} at")
    run.assert_model_is(expected)
    assert "Each job uploads Beam's jar" in run.stderr


@pytest.fixture
def zookeeper(tmp_path):
    """The address of a ZooKeeper, which comes with Hadoop's jars."""
    require(HADOOP_JARS.exists(), f"{HADOOP_JARS} is missing: run scripts/install-test-tools")
    port = free_port()
    (tmp_path / "zoo.cfg").write_text(
        f"dataDir=zoo\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\n"
    )
    java = ["java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", f"{HADOOP_JARS}/*"]
    command = processes.leashed([*java, "org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg"])
    with processes.start(command, tmp_path, tmp_path / "zoo.log"):
        yield f"127.0.0.1:{port}"


def test_the_job_that_a_new_job_manager_brings_back_is_cancelled(sgd, expected, tmp_path, zookeeper):
    settings = {
        "high-availability.type": "zookeeper",
        "high-availability.storageDir": tmp_path / "recovery",
        "high-availability.zookeeper.quorum": zookeeper,
        "high-availability.zookeeper.client.session-timeout": "10s",
    }
    with LocalCluster(tmp_path / "cluster", settings=settings) as cluster:
        run = sgd(*cluster.flags(), gated=True).start()
        run.waiting_workers(2)
        old = last_job(cluster)["jid"]
        cluster.kill("jobmanager")
        assert any("will run again" in line for line in run.process.stderr)
        cluster.start_job_manager()
        # The gate is shut, so the old job would hold its slots for ever.
        wait_until(lambda: f"{old} reached terminal state CANCELED" in cluster.log("jobmanager"))
        run.open_gate()
        run.summary()
    run.assert_model_is(expected)


def test_the_script_starts_and_stops_a_cluster(sgd, tmp_path):
    def script(action):
        command = [sys.executable, ROOT / "scripts" / "flink_cluster.py", action, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=240)

    port = free_port()
    flags = [f"--folder={tmp_path / 'cluster'}", f"--port={port}", f"--pool_port={free_port()}"]
    probe = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{port}", "--parallelism=3"]
    try:
        assert f"--flink_master=127.0.0.1:{port}" in script("start").stdout
        assert "running already" in script("start").stderr
        assert "too few slots: 2" in sgd(*probe).start().failure()
    finally:
        assert script("stop").returncode == 0
    assert "cannot reach" in sgd(*probe).start().failure()


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, timeout=30)


@contextlib.contextmanager
def hosts(count):
    """Network namespaces joined by a bridge in the first. None has a way to this machine's network."""
    names = [f"flinkml-{os.getpid()}-{index}" for index in range(count)]
    with contextlib.ExitStack() as cleanup:
        for index, name in enumerate(names):
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
            if index == 0:
                ip("-n", name, "link", "add", "eth0", "type", "bridge")
            else:
                ip(
                    "-n",
                    name,
                    "link",
                    "add",
                    "eth0",
                    "type",
                    "veth",
                    "peer",
                    f"port{index}",
                    "netns",
                    names[0],
                )
                ip("-n", names[0], "link", "set", f"port{index}", "master", "eth0", "up")
            ip("-n", name, "address", "add", f"192.0.2.{index + 1}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", name, "link", "set", link, "up")
        yield [
            Host(f"192.0.2.{index + 1}", ("ip", "netns", "exec", name)) for index, name in enumerate(names)
        ]


class TestNamespaces:
    @pytest.fixture(scope="class")
    @staticmethod
    def network(tmp_path_factory):
        """The driver's host, the cluster, and a folder that TaskManagers' hosts see as empty."""
        require_java()
        require(os.geteuid() == 0 and shutil.which("ip"), "network namespaces need root and iproute2")
        unshared = tmp_path_factory.mktemp("unshared")
        # `ip netns exec` gives each command its own mounts too.
        cover = ("sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(unshared))
        with hosts(4) as (master, driver, *workers):
            workers = [Host(host.address, (*host.prefix, *cover)) for host in workers]
            with LocalCluster(
                tmp_path_factory.mktemp("cluster"), master_host=master, worker_hosts=workers
            ) as cluster:
                yield driver, cluster, unshared

    def test_each_task_manager_works_with_the_pool_beside_it(self, network, sgd, expected):
        driver, cluster, _ = network
        run = sgd(*cluster.flags(), gated=True, prefix=driver.prefix).start()
        processes = [run.process.pid, cluster.pid("jobmanager"), *run.waiting_workers(2)]
        assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in processes}) == 4
        run.open_gate()
        run.summary()
        run.assert_model_is(expected)

    def test_workers_in_the_driver_cannot_be_reached(self, network, sgd):
        driver, cluster, _ = network
        message = sgd(*cluster.flags("LOOPBACK"), prefix=driver.prefix).start().failure()
        assert "--environment_type=EXTERNAL" in message

    def test_workers_cannot_see_the_work_directory(self, network, sgd):
        driver, cluster, unshared = network
        message = sgd(*cluster.flags(), f"--work_dir={unshared}", prefix=driver.prefix).start().failure()
        assert "cannot see the work directory" in message
        assert "will run again" not in message
