"""The engine itself, on an embedded Flink."""

import logging
import os
import subprocess
import sys
import threading
import zipfile

import apache_beam as beam
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker import data_plane
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.testing.util import assert_that, equal_to

from flinkml_opt import storage
from flinkml_opt.dataflow.engines.flink.build import build_job_server
from flinkml_opt.dataflow.engines.flink.cache import cache_folder
from flinkml_opt.dataflow.engines.flink.engine import flink_options, most_stages, open_flink
from flinkml_opt.dataflow.engines.flink.server import Launch, job_server
from flinkml_opt.errors import EngineError, JobError, UsageError
from scripts.stock_job_server import stock_job_server
from tests.flink.support import is_alive, kept_log, require_java, wait_until

pytestmark = pytest.mark.flink

# Workers are threads of this process, and the functions below reach them by name, so they share this.
SHARED = {}


def meet(part):
    SHARED["barrier"].wait(60)
    return part


def note(value):
    SHARED["notes"].append(value)


def hold(part):
    SHARED["held"].set()
    SHARED["released"].wait(120)


def fail_once(value):
    note(value)
    assert len(SHARED["notes"]) > 1


def chain(stages):
    """A job in the shape of a fit's. Each stage doubles a number and adds 1."""

    def build(pipeline):
        parts = pipeline | "Parts" >> beam.Create([0, 1])
        value = pipeline | "Start" >> beam.Create([0])
        for stage in range(stages):
            side = beam.pvalue.AsSingleton(value)
            sums = parts | f"Add{stage}" >> beam.Map(lambda part, value: (0, value + part), side)
            groups = sums | f"Group{stage}" >> beam.GroupByKey()
            value = groups | f"Merge{stage}" >> beam.Map(lambda group, _: sum(group[1]), side)
        value | beam.Map(note)

    return build


def jvms():
    return [child for child in psutil.Process().children(recursive=True) if "--job-port=0" in child.cmdline()]


@pytest.fixture(autouse=True)
def notes():
    require_java()
    SHARED.update(notes=[], held=threading.Event(), released=threading.Event())
    yield SHARED["notes"]
    SHARED["released"].set()


class TestOneEngine:
    @pytest.fixture(scope="class")
    @staticmethod
    def engine():
        require_java()
        with open_flink(
            PipelineOptions(
                ["--parallelism=3", "--number_of_execution_retries=1", "--execution_retry_delay", "10"]
            )
        ) as engine:
            yield engine

    def test_create_puts_one_part_on_each_subtask(self, engine, notes):
        # A subtask takes its elements one by one, so three can meet only from three subtasks.
        SHARED["barrier"] = threading.Barrier(3)
        engine.run(lambda pipeline: pipeline | beam.Create(range(3)) | beam.Map(meet) | beam.Map(note))
        assert sorted(notes) == [0, 1, 2]

    def test_a_flag_that_only_the_server_knows_reaches_it(self, engine, notes):
        engine.run(lambda pipeline: pipeline | beam.Create([5]) | beam.Map(fail_once))
        assert notes == [5, 5]

    def test_the_longest_job_runs_and_prints_nothing(self, engine, notes, capfd, caplog):
        stages = most_stages(PipelineOptions([]))
        assert stages >= 36
        engine.run(chain(stages))
        assert notes == [2**stages - 1]
        assert capfd.readouterr() == ("", "")
        assert not [record for record in caplog.records if record.name == "root"]

    def test_a_failure_gives_its_cause_and_its_log(self, engine, notes, capfd):
        with pytest.raises(JobError, match="failed: ZeroDivisionError") as failure:
            engine.run(lambda pipeline: pipeline | beam.Create([0]) | beam.Map(lambda zero: 1 / zero))
        assert "Traceback" not in str(failure.value)
        assert "1 / zero" in kept_log(failure.value)
        assert capfd.readouterr() == ("", "")
        engine.run(chain(1))
        assert notes == [1]

    def test_a_failure_in_the_first_set_up_is_reported_as_itself(self, engine):
        class Broken(beam.DoFn):
            def setup(self):
                raise OSError("no such model")

            def process(self, element):
                yield element

        with pytest.raises(JobError, match="no such model"):
            engine.run(lambda pipeline: pipeline | beam.Impulse() | beam.ParDo(Broken()))

    def test_every_port_is_on_loopback_and_an_interrupt_frees_the_slots(self, engine, notes):
        hosts = []

        def look_and_interrupt():
            if SHARED["held"].is_set():
                sockets = [
                    socket for process in (*jvms(), psutil.Process()) for socket in process.net_connections()
                ]
                hosts.extend(socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN)
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            engine.run(lambda pipeline: pipeline | beam.Create(range(3)) | beam.Map(hold), look_and_interrupt)
        assert len(hosts) >= 9  # the job service, the pool, six for the worker, and Flink's
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        engine.run(chain(1))  # while the first job's bundles are still held
        assert notes == [1]

    def test_the_death_of_the_jvm_is_no_hang_and_no_cause_to_retry(self, engine):
        def kill():
            if SHARED["held"].is_set():
                for jvm in jvms():
                    jvm.kill()

        with pytest.raises(EngineError, match="job server died") as failure:
            engine.run(lambda pipeline: pipeline | beam.Create([0]) | beam.Map(hold), kill)
        assert not isinstance(failure.value, JobError)


def test_an_unknown_flag_is_refused_with_the_nearest_of_the_servers():
    with (
        pytest.raises(UsageError, match="max_bundle_size"),
        open_flink(PipelineOptions(["--max_bundel_size=7"])),
    ):
        pass
    assert not jvms()


def test_a_users_own_pipeline_runs_and_has_metrics():
    def count(value):
        beam.metrics.Metrics.counter("test", "values").inc()
        return value

    with flink_options(PipelineOptions([], parallelism=2)) as options:
        pipeline = beam.Pipeline(options=options)
        assert_that(
            pipeline | beam.Create([1, 2, 3]) | beam.Map(count) | beam.CombineGlobally(sum), equal_to([6])
        )
        counters = (
            pipeline.run().metrics().query(beam.metrics.MetricsFilter().with_name("values"))["counters"]
        )
        assert [counter.committed for counter in counters] == [3]
        with pytest.raises(JobError, match="Failed assert"), beam.Pipeline(options=options) as pipeline:
            assert_that(pipeline | beam.Create([1]), equal_to([2]))
        with open_flink(options) as engine:  # the driver shares the server
            engine.run(chain(1))
            assert len(jvms()) == 1


def test_a_host_is_left_as_it_was_found(notes, monkeypatch):
    def host():
        loggers = [logging.root, *map(logging.getLogger, ("apache_beam", data_plane.__name__))]
        settings = [(log.handlers[:], log.filters[:], log.propagate) for log in loggers]
        return settings, threading.excepthook, dict(vars(StateSampler))

    # Both make Beam's options, which gives the root logger a handler.
    options, stores = PipelineOptions(["--s3_region_name=nowhere"]), storage.current_settings()
    monkeypatch.setattr(logging.root, "handlers", [])
    before = host()
    with open_flink(options) as engine:
        engine.run(chain(1))
    assert notes == [1] and host() == before and storage.current_settings() == stores


def test_other_jobs_find_none_of_beams_changed_classes_in_our_jar():
    with zipfile.ZipFile(build_job_server("2.1", cache_folder()).runner) as jar:
        classes = [name for name in jar.namelist() if name.endswith(".class")]
    assert "flinkmlopt/beam/sdk/fn/IdGenerators.class" in classes
    assert not [
        name for name in classes if name.startswith(("org/apache/beam/sdk", "org/apache/beam/runners"))
    ]


def test_classes_of_the_main_script_work_and_nothing_is_left(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from flinkml_opt.dataflow.engines.flink.engine import flink_options

class Point:
    x = 5

class Show(beam.DoFn):
    def process(self, point):
        print(isinstance(point, Point), point.x)

with flink_options(PipelineOptions()) as options, beam.Pipeline(options=options) as pipeline:
    pipeline | beam.Create([Point()]) | beam.Reshuffle() | beam.ParDo(Show())
""")
    (tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=environment, timeout=240
    )
    assert (done.returncode, done.stdout) == (0, "True 5\n"), done.stderr
    assert "Traceback" not in done.stderr
    assert not list((tmp_path / "tmp").iterdir())


def test_beams_own_jar_runs_jobs_and_is_stopped(notes):
    with open_flink(
        PipelineOptions([f"--flink_job_server_jar={stock_job_server()}", "--parallelism=2"])
    ) as engine:
        engine.run(chain(2))
        started = jvms()
    assert notes == [3]
    assert started
    wait_until(lambda: not any(map(is_alive, started)), 10)


def test_a_running_job_server_is_used_and_left_running(notes):
    jar = build_job_server("2.1", cache_folder()).server
    with job_server(Launch("2.1", cache_folder(), slots=2, jar=str(jar))) as server:
        flags = ["--runner=PortableRunner", f"--job_endpoint={server.endpoint()}", "--parallelism=2"]
        with open_flink(PipelineOptions(flags)) as engine:
            engine.run(chain(2))
        assert not server.has_died()
    assert notes == [3]


def test_a_jvm_that_cannot_start_says_why():
    options = PipelineOptions(["--job_server_jvm_properties=-XX:+NoSuchFlag"])
    with pytest.raises(EngineError, match=r"did not start: .*NoSuchFlag"), open_flink(options):
        pass
