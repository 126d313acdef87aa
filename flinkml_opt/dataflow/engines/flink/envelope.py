"""How the options of Beam's file systems reach a worker in another process.

Pipeline options do not reach the workers of a pool, and Flink shows them on its web pages. So these
options, credentials among them, go inside the pickled DoFns.
"""

from dataclasses import dataclass
from typing import Any

from apache_beam.internal import pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_runner_api_pb2


def seal_do_fns(pipeline: Any, storage_options: dict[str, Any]) -> None:
    """Put each pickled DoFn of a pipeline's proto into an envelope."""
    for transform in pipeline.components.transforms.values():
        if transform.spec.urn == common_urns.primitives.PAR_DO.urn:
            par_do = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload)
            if par_do.do_fn.urn == python_urns.PICKLED_DOFN_INFO:
                par_do.do_fn.payload = pickler.dumps(_Envelope(storage_options, par_do.do_fn.payload))
                transform.spec.payload = par_do.SerializeToString()


@dataclass(frozen=True, repr=False)
class _Envelope:
    storage_options: dict[str, Any]
    do_fn: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_envelope, (self.storage_options, self.do_fn)


def _open_envelope(storage_options: dict[str, Any], do_fn: bytes) -> Any:
    # As Beam's own worker does when it starts. The process serves this job alone.
    FileSystems.set_options(PipelineOptions([], **storage_options))
    return pickler.loads(do_fn)
