"""One test for each thing that flinkml_opt/dataflow/beam_internals.py assumes of Beam. None needs Flink."""

import inspect
import logging
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import grpc
import pytest
from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2 as api
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker import data_plane, sdk_worker, statesampler
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from flinkml_opt import storage
from flinkml_opt.dataflow import beam_internals
from flinkml_opt.storage.settings import OPTION_NAMES
from tests.support import wait_until


def test_pipeline_options_keep_their__flags():
    assert beam_internals.flags_of(PipelineOptions(["--a", "b"])) == ["--a", "b"]


def test_views_share__all_options():
    options = PipelineOptions(["--job_name=flag"], project="keyword")
    quick = beam_internals.with_remembered_views(options)
    view = quick.view_as(pipeline_options.GoogleCloudOptions)
    view.region = "set"
    assert view is quick.view_as(pipeline_options.GoogleCloudOptions)
    assert quick.get_all_options(drop_default=True) == {
        "job_name": "flag",
        "project": "keyword",
        "region": "set",
    }
    assert "region" not in options.get_all_options(drop_default=True)


def test_groups_of_options_have__add_argparse_args():
    parser, names = beam_internals.parser_of_all_options()
    assert {"runner", "flink_master", "s3_endpoint_url"} <= names
    assert parser.parse_known_args(["--runner=x", "--no_such"])[1] == ["--no_such"]


@pytest.mark.parametrize("group", ["S3Options", "AwsOptions", "AzureOptions", "HadoopFileSystemOptions"])
def test_the_stores_know_every_option_of(group):
    options = getattr(pipeline_options, group, pipeline_options.S3Options)([])  # AwsOptions is new
    assert options.get_all_options(current_only=True).keys() <= OPTION_NAMES


def test_portable_runner__optimize_pipeline_lifts_combiners():
    with beam_internals.beam_left_as_found():
        pipeline = beam.Pipeline("FnApiRunner", options := PipelineOptions([]))
        pipeline | beam.Create([(0, 1)]) | beam.CombinePerKey(sum)
        lifted = beam_internals.with_combiners_lifted(pipeline.to_runner_api(), options)
    assert any("precombine" in each.spec.urn for each in lifted.components.transforms.values())


def test_do_fns_are_pickled_by_the_internal_pickler(tmp_path):
    def note_the_region(_):
        (tmp_path / storage.current_settings().of_s3()["region_name"]).touch()

    with beam_internals.beam_left_as_found():
        pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
        pipeline | beam.Impulse() | beam.Map(note_the_region)
        proto = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment())
        beam_internals.send_with_each_do_fn(proto, {"s3_region_name": "sent"})
        pipeline.runner.run_via_runner_api(proto, pipeline.options)
    assert (tmp_path / "sent").exists()


def test_file_systems__pipeline_options_and_logging_are_restored_by_the_last_to_leave(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    first, second, before = (
        *[beam_internals.beam_left_as_found() for _ in range(2)],
        storage.current_settings(),
    )
    logging.root.handlers.clear()  # reading the settings may have made options
    first.__enter__()
    beam.Pipeline("FnApiRunner", PipelineOptions(["--s3_region_name=ours"]))
    with second:
        first.__exit__(None, None, None)
        assert storage.current_settings().values == {"s3_region_name": "ours"} and logging.root.handlers
    assert not logging.root.handlers and storage.current_settings() == before


def test_the_names_of_the_reading_threads():
    source = inspect.getsource(data_plane) + inspect.getsource(sdk_worker)
    assert all(f"name='{name}'" in source for name in beam_internals.READERS)


def test_only_hang_ups_are_ignored_and_only_for_a_while(monkeypatch):
    def fail(error):
        raise error

    monkeypatch.setattr(threading, "excepthook", hook := lambda failure: seen.append(failure.exc_type))
    seen = []
    with beam_internals.hang_ups_ignored():
        for error in (grpc.RpcError(), KeyError()):
            threading.Thread(target=fail, args=(error,), name="read_state").start()
    assert seen == [KeyError] and threading.excepthook is hook


class Runner(beam_fn_api_pb2_grpc.BeamFnControlServicer):
    """Sends a worker one request, takes the answer, and breaks the stream as Flink does."""

    def __init__(self):
        self.request, self.answer = queue.Queue(), None

    def Control(self, answers, context):
        yield self.request.get(timeout=60)
        self.answer = next(answers)
        context.abort(grpc.StatusCode.CANCELLED, "the job is over")


@pytest.fixture
def served():
    with ThreadPoolExecutor() as threads:
        server, runner = grpc.server(threads), Runner()
        beam_fn_api_pb2_grpc.add_BeamFnControlServicer_to_server(runner, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield runner, beam_internals.Worker(f"127.0.0.1:{port}", worker_id="one")
        server.stop(None)


def test_sdk_harness_calls_create_worker_and_has_the_parts_that_serve_closes(served, capfd):
    runner, worker = served
    runner.request.put(api.InstructionRequest(instruction_id="1", finalize_bundle={"instruction_id": "none"}))
    worker.create_worker().bundle_processor_cache.activate("none")
    worker.serve()
    assert "not in a finalizable state" in runner.answer.error
    assert "Traceback" not in capfd.readouterr().err


def test_bundle_processor_cache_has_fns_and_a_state_sampler_that_calls_run(served):
    _, worker = served
    processors = worker.create_worker().bundle_processor_cache
    processors.register(api.ProcessBundleDescriptor(id="empty"))
    assert "empty" in processors.fns and processors.data_channel_factory.create_data_channel
    processors._cache.state_handler_factory.create_state_handler = lambda descriptor: None
    sampler = processors.get("1", "empty").state_sampler
    others = set(threading.enumerate())
    sampler.start()
    wait_until(lambda: set(threading.enumerate()) <= others, 20)  # Beam's would run until it is stopped
    assert statesampler.get_current_tracker() is sampler
    sampler.stop()
    processors.shutdown()
