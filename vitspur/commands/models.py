"""`vitspur models` lists the models, and whether their weights are at hand."""

from collections.abc import Sequence

from vitspur.commands.terminal import Terminal
from vitspur.display.tables import Table
from vitspur.models import zoo
from vitspur.weights import locate


def run(terminal: Terminal) -> None:
    rows = [_row(name, spec) for name, spec in zoo.MODELS.items()]
    terminal.show(Table("Models", ["model.name", "parameters", "pretrained on", "in the paper", "weights"], rows, []))
    terminal.say()
    terminal.say(
        "Parameters are without the head, at 224 px. Weights that are not at hand are downloaded on first use."
    )


def _row(name: str, spec: zoo.ModelSpec) -> Sequence[str]:
    if not spec.published:
        return [name, "tiny", "nothing", "no", "random"]
    path = locate.at_hand(spec.url, spec.hub_name)
    place = f"at hand, in {locate.BY_HAND}/" if path and path.is_relative_to(locate.BY_HAND) else "at hand, cached"
    if path and spec.url and path.name == locate.SAFETENSORS:
        place += " (the hub's copy)"
    return [
        name,
        f"{spec.millions}M",
        spec.pretraining,
        "yes" if spec.in_paper else "no",
        place if path else "to download",
    ]
