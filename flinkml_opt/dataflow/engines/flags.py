"""Beam drops a flag that it does not know. We refuse it."""

from collections.abc import Iterable
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.dataflow.beam_internals import flags_of, parser_of_all_options
from flinkml_opt.dataflow.engines.spelling import unknown_flag
from flinkml_opt.errors import UsageError


def refuse_unknown_flags(
    options: PipelineOptions, also_known: Iterable[str] = (), own_flags: Iterable[str] = ()
) -> None:
    """`own_flags` are the running command's, so that a slip in one of them gets its suggestion too."""
    parser, known = parser_of_all_options()
    known.update(also_known)
    _, left = parser.parse_known_args(flags_of(options))
    takes_value = False
    for word in left:
        name = word.lstrip("-").partition("=")[0]
        if word.startswith("--") and name in known:
            takes_value = "=" not in word
        elif takes_value and not word.startswith("--"):
            takes_value = False
        elif word.startswith("-"):
            raise unknown_flag(word, {*known, *own_flags})
        else:
            raise UsageError(
                f"no flag takes the word {word!r}. Quote a glob, and repeat --input for each path"
            )


def given_in(options: PipelineOptions, *groups: Any) -> list[str]:
    """The names of the options of these groups that were set to something but their default."""
    return [
        name
        for group in groups
        for name in options.view_as(group).get_all_options(drop_default=True, current_only=True)
    ]
