"""Dataflow cannot be tried here, but Beam's runner for it must accept the flags and graphs of our jobs."""

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners import dataflow
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from sklearn.linear_model import LogisticRegression

from flinkml_opt import Trainer
from scripts.flink_cluster import free_port
from tests.stores.support import X, Y, put_table

# Those of docs/storage.md.
FLAGS = ["--runner=DataflowRunner"]
FLAGS += ["--project=my-project", "--region=europe-west1", "--temp_location=gs://bucket/temp"]
FLAGS += ["--sdk_container_image=example/flinkml-opt-worker", "--sdk_location=container", "--num_workers=2"]
FLAGS += ["--autoscaling_algorithm=NONE", "--parallelism=2"]


@pytest.mark.server
def test_the_jobs_of_a_fit_are_translated(servers, reach, monkeypatch):
    translated = []

    def rehearse(runner, pipeline, options):
        """Beam stops before it would submit a job. Another runner does the work, so that the fit goes on."""
        proto = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment())
        translated.append(translate(runner, pipeline, options).job.proto_pipeline)
        return FnApiRunner().run_via_runner_api(proto, PipelineOptions([]))

    translate = dataflow.DataflowRunner.run_pipeline
    monkeypatch.setattr(dataflow.DataflowRunner, "run_pipeline", rehearse)
    folder = reach(servers("gcs"))
    # With an endpoint on this machine, a pipeline no longer checks the service's flags for itself.
    dry = PipelineOptions([*FLAGS, "--dry_run=true"])
    assert PipelineOptionsValidator(dry, dataflow.DataflowRunner()).validate() == []
    offline = ["--dry_run=true", "--no_auth", f"--dataflow_endpoint=http://localhost:{free_port()}"]
    options = PipelineOptions([*FLAGS, *offline])
    fit = Trainer(standardize="off").fit(put_table(folder), options=options, work_dir=f"{folder}/work")
    assert fit.model.weights == pytest.approx(LogisticRegression(tol=1e-10).fit(X, Y).coef_[0], abs=2e-3)
    assert len(translated) >= 2
    for job in translated:
        (environment,) = job.components.environments.values()
        assert b"example/flinkml-opt-worker" in environment.payload
