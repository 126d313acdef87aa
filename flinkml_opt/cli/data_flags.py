"""The flags that say how to read the input: one for each field of `DataOptions`."""

import argparse
import dataclasses
from typing import Any

from flinkml_opt.cli.flags import given
from flinkml_opt.data.options import ESCAPES, FORMATS, DataOptions

# These have no meaning for the generated example.
FILE_FLAGS = (
    "format label weight features ignore categorical hash_bits missing max_bad_rows delimiter decimal "
    "encoding header skip_rows whole_files initial_model validation quote escape row_names where "
    "validation_where fold_by numeric not_missing date_order terms"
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
    add(
        "--where",
        action="append",
        metavar="CONDITION",
        help="keep the rows that pass, such as 'day >= 2024-12-01'; may repeat",
    )
    add(
        "--date_order",
        metavar="ORDER",
        help="dmy, mdy or ymd, where dates leave it open; or for some columns, as born=dmy,sold=mdy",
    )
    csv = parser.add_argument_group("CSV, where what is detected is wrong").add_argument
    csv("--delimiter", metavar="CHAR", help="one character, 'tab' or 'whitespace'")
    csv("--quote", metavar="CHAR", help="one character, or 'none'")
    csv("--escape", choices=ESCAPES, help="how a quote is written inside quotes")
    csv(
        "--row_names",
        nargs="?",
        const=True,
        type=_yes_or_no,
        metavar="yes|no",
        help="whether rows start with a name that the header lacks",
    )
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
    add("--numeric", metavar="A,B", help="columns that are numbers or dates, whatever they look like")
    add(
        "--terms",
        action="append",
        metavar="A,B",
        help="the forms that columns take, such as 'log(income),smooth(age),city:month(day)'; may repeat",
    )
    add("--hash_bits", type=int, metavar="N", help="hash the categories into 2^N features")
    add("--missing", metavar="A,B", help="more spellings of a missing value, such as -999")
    add("--not_missing", metavar="A,B", help="spellings that are values and no gaps, such as NA")
    add(
        "--validation_where",
        action="append",
        metavar="CONDITION",
        help="the rows of --input that choose lambda; may repeat",
    )
    add("--fold_by", metavar="NAME", help="rows with one value in this column share a fold")


def data_options(args: argparse.Namespace) -> DataOptions:
    return DataOptions(**given(args, *(field.name for field in dataclasses.fields(DataOptions))))


def _yes_or_no(word: str) -> bool:
    if word.lower() not in ("yes", "true", "no", "false"):
        raise argparse.ArgumentTypeError(f"{word!r} is neither yes nor no")
    return word.lower() in ("yes", "true")
