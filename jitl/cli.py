"""The `jitl` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from jitl import __version__


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="jitl", description="Transfer learning by importance weighting.")
    parser.add_argument("--version", action="version", version=f"jitl {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser("demo", help="compare the methods on real data, and draw the paper's toy problem")
    command.add_argument(
        "--splits", type=int, default=10, help="how many random splits to average (default: %(default)s)"
    )
    command.add_argument(
        "--figure", type=Path, default="jitl-toy.png", help="where to save the figure (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if options.splits < 2:
        command.error(f"--splits must be at least 2, got {options.splits}")
    if options.figure.suffix.lower() not in (".png", ".pdf", ".svg") or not options.figure.parent.is_dir():
        command.error(f"--figure must be a .png, .pdf or .svg file in a folder that exists, got '{options.figure}'")

    from jitl import demo  # Imported late, so that --help does not wait for JAX.

    demo.print_comparison(options.splits)
    demo.save_toy_figure(options.figure)
    print(f"\nSaved the paper's toy problem, with weights as dot sizes, to {options.figure}")
