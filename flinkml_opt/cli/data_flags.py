"""The flags that say how to read the input: one for each field of `DataOptions`."""

import argparse
import dataclasses
from typing import Any

from flinkml_opt.cli.flags import given
from flinkml_opt.data.options import FORMATS, DataOptions

# These have no meaning for the generated example.
FILE_FLAGS = (
    "format label weight features ignore categorical hash_bits missing max_bad_rows delimiter decimal "
    "encoding header skip_rows whole_files initial_model validation"
)


def add_input_flags(parser: argparse.ArgumentParser, *, required: bool = True) -> Any:
    """Flags for any command that reads rows. Returns their group."""
    group = parser.add_argument_group("data")
    add = group.add_argument
    add(
        "--input", action="append", required=required, metavar="PATH", help="file, folder or glob; may repeat"
    )
    add("--format", choices=FORMATS, help="default: from the names and the content")
    add("--max_bad_rows", type=int, metavar="N", help="pass over this many malformed rows (default: 0)")
    csv = parser.add_argument_group("CSV, where what is detected is wrong").add_argument
    csv("--delimiter", metavar="CHAR", help="one character, or 'tab'")
    csv("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark, '.' or ','")
    csv("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    csv("--header", nargs="?", const=True, type=_yes_or_no, metavar="yes|no", help="whether names come first")
    csv("--skip_rows", type=int, metavar="N", help="lines above the header")
    csv("--whole_files", action="store_true", default=None, help="read each file on one worker")
    return group


def add_label_flags(group: Any) -> None:
    group.add_argument(
        "--label",
        metavar="NAME",
        help="its name, or else its position from 0 (default: label, or the model's)",
    )
    group.add_argument("--weight", metavar="NAME", help="the column of row weights")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    group = add_input_flags(parser, required=False)
    add_label_flags(group)
    add = group.add_argument
    add("--positive_label", metavar="LABEL", help="of two classes (default: the larger or later one)")
    add("--class_weight", choices=("balanced",), help="give each class the same total weight")
    add("--features", metavar="A,B", help="use only these columns")
    add("--ignore", metavar="A,B", help="use all columns but these")
    add("--categorical", metavar="A,B", help="columns of numbers that stand for categories")
    add("--hash_bits", type=int, metavar="N", help="hash the categories into 2^N features")
    add("--missing", metavar="A,B", help="more spellings of a missing value, such as -999")


def data_options(args: argparse.Namespace) -> DataOptions:
    return DataOptions(**given(args, *(field.name for field in dataclasses.fields(DataOptions))))


def _yes_or_no(word: str) -> bool:
    if word.lower() not in ("yes", "true", "no", "false"):
        raise argparse.ArgumentTypeError(f"{word!r} is neither yes nor no")
    return word.lower() in ("yes", "true")
