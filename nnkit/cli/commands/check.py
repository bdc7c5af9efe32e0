"""`nnkit check`: what a target cannot take of a model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from nnkit.cli import options
from nnkit.cli.extensions import target_named
from nnkit.cli.printing import print_json, print_table, rows_of, say
from nnkit.passes.base import Transform

_USUAL = ("litert:xnnpack", "litert:gpu", "litert:micro")


@click.command(epilog="Example: nnkit check mobilenet.tflite --target litert:gpu")
@click.argument("model_file", metavar="MODEL", type=options.FILE)
@click.option(
    "--target",
    "specs",
    multiple=True,
    default=_USUAL,
    show_default=True,
    help=f"{options.TARGET_HELP}; repeat it for several.",
)
@options.pass_option
@options.json_option
@options.loading
def check(
    load: options.Loader,
    model_file: Path,
    specs: Sequence[str],
    transforms: Sequence[Transform],
    as_json: bool,
) -> None:
    """List the layers that a target cannot take as they are. No runtime is needed.

    The exit status is 1 if there are any.
    """
    targets = {spec: target_named(spec) for spec in specs}
    model = load(model_file).apply(*transforms)
    tables = {spec: model.check(target) for spec, target in targets.items()}
    if as_json:
        print_json({spec: rows_of(table) for spec, table in tables.items()})
    for spec, table in () if as_json else tables.items():
        if table.empty:
            say(f"{spec} takes every layer")
            continue
        count, stuck = table["layer"].nunique(), table[~table["can_lower"]]["layer"].nunique()
        left = f"cannot rewrite {stuck} of them" if stuck else "rewrites that"
        say(f"{spec} refuses {count} layer{'s' if count > 1 else ''}; convert --target {left}")
        print_table(table.assign(can_lower=table["can_lower"].map({True: "yes", False: "no"})))
        say()
    if not all(table.empty for table in tables.values()):
        click.get_current_context().exit(1)
