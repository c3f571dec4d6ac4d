"""The commands' options, and the checks that need no data."""

import argparse
import codecs
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from jitl import __version__
from jitl.files.tables.paths import split_sheet

_TUNED = ("DITL", "KLITL", "WeightedKernelRidge", "FeatureAugmentedRidge", "OneStepRegressor", "OneStepClassifier")
_UNTUNED = ("TransferRegressor", "TwoStageTrAdaBoost", "ImportanceWeighted", "DIWRegressor", "DIWClassifier")
_UNWEIGHTED = ("AdaptiveTransferGP", "MechanismTransfer")
_RATIOS = ("ClassifierRatio", "KLIEP", "KMM", "LSIF", "ULSIF", "RuLSIF")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")
_MOST_VALUES = 100_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jitl: error: {message} (see '{self.prog} --help')\n")


def _value(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False, "none": None}.get(text.strip().lower(), text.strip())


def _setting(text: str) -> tuple[str, Any]:
    name, _, values = text.partition("=")
    if not values:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as sigma=1,2,4, got {text!r}")
    if ":" not in values:
        return name.strip(), [_value(value) for value in values.split(",") if value] if "," in values else _value(
            values
        )
    match [_value(part) for part in values.split(":")]:
        case [int() | float() as low, int() | float() as high, int(count)] if (
            min(low, high) > 0 and 2 <= count <= _MOST_VALUES
        ):
            return name.strip(), [low * (high / low) ** (step / (count - 1)) for step in range(count)]
    raise argparse.ArgumentTypeError(
        f"a range is LOW:HIGH:COUNT, with positive ends and 2 or more values; got {values!r}"
    )


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, such as 127.0.0.1:7000, got {text!r}")
    return text


def _spelled_as(names: Sequence[str]) -> Callable[[str], str]:
    known = {name.lower(): name for name in names}
    return lambda text: known.get(text.lower().replace("-", "").replace("_", ""), text)


def _add_reading(command: argparse.ArgumentParser) -> None:
    command.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark, where a file is ambiguous")
    command.add_argument(
        "--dates", choices=["dmy", "mdy", "ymd"], help="the order of day, month and year, where a file is ambiguous"
    )
    command.add_argument("--encoding", default="utf-8", help="of text files (default: %(default)s)")


def _add_training(command: argparse.ArgumentParser, methods: Sequence[str], default: str) -> None:
    add = command.add_argument
    add("sources", nargs="+", metavar="source", help="the related data: CSV, TSV, Parquet, xlsx or book.xlsx#sheet")
    add("target", help="the data that you care about")
    add("--label", metavar="COLUMN", help="the column to predict; for fit, several with commas between")
    listed = f"{', '.join(methods)} (default: {default})"
    add("--method", type=_spelled_as(methods), choices=methods, metavar="NAME", help=listed)
    add(
        *("--grid", "--set") if command.prog.endswith("sweep") else ("--set",),
        dest="settings",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="a parameter of the method: a value, a list such as 1,2,4, or LOW:HIGH:COUNT in equal ratios; repeatable",
    )
    columns = {"features": "use only these", "drop": "leave these out", "text": "treat these as categories"}
    columns["keep"] = "use these, although they look like ids or are constant"
    for name, meaning in columns.items():
        add(f"--{name}", nargs="+", action="extend", default=[], metavar="COLUMN", help=meaning)
    add("--groups", metavar="COLUMN", help="rows that share its value, such as an event's, stay in one fold")
    _add_reading(command)


def _parser() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="jitl", description="Transfer learning: borrow from related data, and see whether it helped.")
    parser.add_argument("--version", action="version", version=f"jitl {__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="command")
    table = f"a {', '.join(_TABLES)} file (default: CSV on standard output)"

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")

    fit = command("fit", "fit a model for the target, and say whether the sources helped")
    _add_training(fit, (*_UNTUNED, *_TUNED, *_UNWEIGHTED), "TransferRegressor")
    fit.add_argument("--out", dest="save", type=Path, metavar="MODEL.npz", help="where to save the model")

    predict = command("predict", "write a table's rows with predictions, and intervals where the model has them")
    predict.add_argument("model", help="a file from 'jitl fit' or jitl.save")
    predict.add_argument("table", help="the rows to predict")
    predict.add_argument("--confidence", type=float, default=0.9, help="of the intervals (default: %(default)s)")
    predict.add_argument("--out", type=Path, metavar="TABLE", help=table)
    _add_reading(predict)

    weights = command("weights", "write the sources' rows with a weight for each")
    _add_training(weights, (*_TUNED, *_RATIOS, *_UNTUNED), "KLITL, or ClassifierRatio if the target has no labels")
    weights.add_argument("--out", type=Path, metavar="TABLE", help=table)

    sweep = command("sweep", "cross-validate every combination of some grids, and write the scores, best first")
    _add_training(sweep, (*_TUNED, *_RATIOS), "DITL")
    sweep.add_argument("--out", type=Path, metavar="TABLE", help=table)
    sweep.add_argument("--save", type=Path, metavar="MODEL.npz", help="where to save the best model")
    sweep.add_argument("--best", type=int, metavar="COUNT", help="race for so many settings, and mark the rest dropped")
    sweep.add_argument("--tolerance", type=float, help="of a score, relative to its size")
    sweep.add_argument("--checkpoint", metavar="FOLDER", help="keeps finished work; the same command resumes from it")
    sweep.add_argument("--max-memory", type=float, metavar="GIB", help="for arrays, on each device")
    job = sweep.add_argument_group("several processes").add_argument
    job("--distributed", action="store_true", help="join the other processes of a Slurm, Open MPI or TPU job")
    job("--coordinator", type=_address, metavar="HOST:PORT", help="without such a job: the address of process 0")
    job("--processes", type=int, metavar="COUNT", help="without such a job: how many there are")
    job("--process-id", type=int, metavar="INDEX", help="without such a job: which this is, from 0")
    job("--listen", type=_address, metavar="HOST:PORT", help="where process 0 listens (default: on every interface)")

    demo = command("demo", "compare the methods on real data, and draw the paper's toy problem")
    demo.add_argument("--splits", type=int, default=10, help="how many random splits to average (default: %(default)s)")
    demo.add_argument("--figure", type=Path, default="jitl-toy.png", help="where to save it (default: %(default)s)")
    return parser, commands.choices


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = _parser()
    options = parser.parse_args(arguments)
    given, refuse = vars(options), commands[options.command].error
    if given.get("splits", 2) < 2:
        refuse(f"--splits must be at least 2, got {options.splits}")
    if given.get("best") is not None and options.best < 1:
        refuse(f"--best must be at least 1, got {options.best}")
    if not 0 < given.get("confidence", 0.5) < 1:
        refuse(f"--confidence must lie between 0 and 1, such as 0.9; got {options.confidence:g}")
    for name in ("coordinator", "processes", "process_id", "listen"):
        if given.get(name) is not None and not options.distributed:
            refuse(f"--{name.replace('_', '-')} needs --distributed")
    count, index = given.get("processes"), given.get("process_id")
    if count is not None and index is not None and not 0 <= index < count:
        refuse(f"--process-id must be from 0 to one less than --processes, got {index}")
    try:
        codecs.lookup(given.get("encoding", "utf-8"))
    except LookupError:
        refuse(f"--encoding must be a name such as cp1252 or utf-16, got {options.encoding!r}")
    read = [*given.get("sources", ()), *filter(None, map(given.get, ("target", "model", "table")))]
    inputs = {split_sheet(path)[0].resolve() for path in read}
    for name, suffixes in {"out": _TABLES, "save": (".npz",), "figure": (".png", ".pdf", ".svg")}.items():
        path, flag = given.get(name), "--out" if options.command == "fit" else f"--{name}"
        if path and (path.suffix.lower() not in suffixes or not path.parent.is_dir() or path.is_dir()):
            refuse(f"{flag} must be a {' or '.join(suffixes)} file in a folder that exists, got '{path}'")
        if path and path.resolve() in inputs:
            refuse(f"{flag} must not be one of the files that are read, got '{path}'")
    if "decimal" in given:
        options.decimal = {"point": ".", "comma": ","}.get(options.decimal)
    return options
