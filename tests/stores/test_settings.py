"""Where endpoints and credentials come from, what a read costs, and a file system of the user's own."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from apache_beam.io.filesystem import FileMetadata, FileSystem
from apache_beam.io.localfilesystem import LocalFileSystem
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.object_store import relay
from flinkml_opt import Trainer, storage
from scripts import stores
from tests.stores.support import environment_of, names, put
from tests.support import ROOT, run_json


def test_flags_and_options_give_the_same_settings_which_show_no_secret():
    flags = [
        "--s3_secret_access_key",
        "hush",
        "--s3_disable_ssl",
        "--hdfs_port=1",
        "--project=p",
        "--job_name=j",
    ]
    settings, others = storage.Settings.from_flags(flags)
    assert others == ["--job_name=j"] and "hush" not in repr(settings)
    assert pickle.loads(pickle.dumps(settings)) == storage.Settings.from_options(PipelineOptions(flags))
    both = storage.Settings.from_flags(["--aws_region_name=a", "--aws_verify=b", "--s3_region_name=c"])[0]
    assert (both.of_s3()["region_name"], both.of_s3()["verify"]) == ("c", "b")


def test_threads_keep_their_own_settings_and_lend_them_to_threads_with_none():
    together, before = threading.Barrier(2), storage.current_settings()

    def seen(region):
        with storage.using(storage.Settings({"s3_region_name": region})):
            together.wait(60)
            found = storage.current_settings().of_s3()["region_name"]
            together.wait(60)
            return found

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(seen, "ab")) == ["a", "b"]
        with storage.using(settings := storage.Settings({"project": "p"})):
            assert threads.submit(storage.current_settings).result() == settings
    assert storage.current_settings() == before


@pytest.mark.server
def test_a_plain_process_loads_a_model_with_credentials_in_its_environment_alone(servers, reach, tmp_path):
    s3 = servers("s3")
    put(rows := f"{tmp_path}/rows.svm", b"1 1:1\n-1 1:-1\n")
    Trainer().fit(rows).model.save(path := f"{reach(s3)}/model.json")
    code = (
        f"import sys, flinkml_opt; flinkml_opt.Model.load({path!r}); assert 'apache_beam' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ | environment_of(s3), check=True)


@pytest.mark.server
@pytest.mark.parametrize("format", ["svm", "csv"])
def test_a_small_file_costs_one_request(servers, reach, format):
    s3 = servers("s3")
    folder, rows = reach(s3), {"svm": b"1 1:1\n-1 1:-1\n", "csv": b"label,x\n1,1.5\n0,-1.5\n"}[format]
    for number in range(100):
        put(f"{folder}/{number}.{format}", rows)
    with relay(s3.port, delay=0) as counter:
        flags = ["--input", folder, "--output", f"{folder}.json", *stores.s3_at(counter.port).flags]
        assert run_json("train", *flags)["rows"] == 200
        methods = counter.take_traffic().methods
    assert 100 < methods.total() < 130 and methods["PUT"] == 2, methods


class ShelfOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser):
        parser.add_argument("--test_shelf")


class Shelf(FileSystem):
    """shelf://NAME is a file in the folder that --test_shelf names."""

    def __init__(self, pipeline_options):
        self.root, self.disk = pipeline_options.view_as(ShelfOptions).test_shelf, LocalFileSystem(None)

    @classmethod
    def scheme(cls):
        return "shelf"

    def local(self, url):
        return url.replace("shelf:/", self.root)

    def create(self, path, **how):
        return self.disk.create(self.local(path), **how)

    def open(self, path, **how):
        return self.disk.open(self.local(path), **how)

    def rename(self, sources, targets):
        self.disk.rename(*([self.local(url) for url in urls] for urls in (sources, targets)))

    def delete(self, paths):
        self.disk.delete(list(map(self.local, paths)))

    def exists(self, path):
        return os.path.isfile(self.local(path))

    def metadata(self, path):
        return FileMetadata(path, os.path.getsize(self.local(path)), os.path.getmtime(self.local(path)))

    def _list(self, prefix):
        urls = [f"shelf://{name}" for name in names(self.root)]
        return [self.metadata(url) for url in urls if url.startswith(prefix)]

    def has_dirs(self):
        return False

    join = split = mkdirs = copy = size = last_updated = checksum = None


def test_any_other_file_system_of_beams_gets_its_own_options(tmp_path):
    with storage.using(storage.Settings.from_options(PipelineOptions([f"--test_shelf={tmp_path}"]))):
        put("shelf://in/day1/rows.svm", b"1 1:1\n-1 1:-1\n")
        (file,) = storage.list_inputs(["shelf://in"])
        with storage.open_read(file.path) as stream:
            assert stream.read() == (tmp_path / "in/day1/rows.svm").read_bytes() == b"1 1:1\n-1 1:-1\n"
        storage.remove("shelf://in")
    assert names(str(tmp_path)) == []
