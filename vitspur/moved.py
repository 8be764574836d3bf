"""One table keeps every released name importable from its old place."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# From the old place to the new, below `vitspur`. A place is a module, or `module:name`.
MOVED = {
    **{f"data.{name}": f"data.datasets.{name}" for name in ("celeba", "celeba_files", "cmnist", "colouring")},
    **{f"data.{name}": f"data.datasets.{name}" for name in ("digits", "mnist", "own", "waterbirds")},
    **{f"data.{name}": f"data.formats.{name}" for name in ("class_folders", "folders", "images", "names")},
    **{f"data.{name}": f"data.formats.{name}" for name in ("path_table", "prediction_table", "tables")},
    **{f"data.{name}": f"data.probes.{name}" for name in ("masks", "pair_tables", "pairs", "relabelling")},
    **{f"run.{name}": f"training.{name}" for name in ("recipe", "runtime", "stopping")},
    **{f"run.{name}": f"workdir.{name}" for name in ("arrays", "cost", "folder", "provenance")},
    **{f"run.{name}": name for name in ("experiment", "export", "planning", "probes")},
    "data.pipeline:rows_of": "data.views:rows_of",
    "data.store:EXAMPLES_PER_SHARD": "data.tfds_files:EXAMPLES_PER_SHARD",
    "data.formats.path_table:locate": "data.formats.layouts:locate",
    "data.datasets.own:SUBFOLDER": "data.formats.sources:SUBFOLDER",
    "data.unfamiliar": "data.probes.ood",
    "run.data": "data.preparation",
    "run.epochs": "report.epochs",
    "run.evaluation": "legacy",
    "run.refitting": "repair.refitting",
    "run.reevaluation": "experiment",
    "run.jtt": "repair.jtt",
    "run.discovery": "evaluators.slices",
    "run.features": "predictors.feature_cache",
    "repair.refitting:KINDS": "repair.descriptions:KINDS",
    "report.repairs": "repair.sections",
    "training.metrics:make_eval_step": "legacy:make_eval_step",
    "training.metrics:EvalMetrics": "analysis.metrics:EvalMetrics",
    "training.metrics:Confusion": "analysis.metrics:Confusion",
    "training.steps:summed_loss": "legacy:summed_loss",
    "training.tpus:imagined_mesh": "training.tpus:topology_mesh",
    **{f"config:{name}": f"configs.common:{name}" for name in ("vit_recipe", "bit_recipe", "paper_recipe")},
    "config:own_data_recipe": "configs.own_data:get_config",
    "experiment:CHANGEABLE": "workdir.settings:CHANGEABLE",
    "analysis.heads:merit": "analysis.heads:selection_score",
    "analysis.slices:chance_of_gap": "analysis.slices:fisher_p_value",
    "repair.refitting:merit": "repair.refitting:selection_score",
    "data.preparation:groups_of": "analysis.groups:groups_of",
    "data.preparation:group_table": "report.tables:group_table",
    "report.page:render": "outputs:report",
    **{f"report.sections:{name}": f"evaluators.suite:{name}" for name in ("analyses", "skipped", "scalars")},
    "report.sections:masked_series": "evaluators.masked_attention:masked_series",
    "report.analysis_figures:masked_attention": "evaluators.masked_attention:plot",
    "report.analysis_figures:ood_scores": "evaluators.ood:plot",
    "report.analysis_figures:epochs": "report.epochs:plot",
    "report.analysis_figures:SCORE_AXES": "evaluators.ood:SCORE_AXES",
    "report.sections:SCORE_NAMES": "evaluators.ood:SCORE_NAMES",
    "report.sections:UNMASKED": "evaluators.masked_attention:UNMASKED",
    **{f"repair.sections:{n}": f"evaluators.slices:{n}" for n in ("SLICE_PICTURES", "MAX_SLICES", "SLICE_METHOD")},
    "weights.google:PRE_LINEN_NAMES": "models.vit_families:PRE_LINEN_NAMES",
    "weights.google:BIT_LAYERS": "models.bit:GOOGLE_NAMES",
    **{f"weights.torch_layout:{name}": f"models.vit_families:{name}_NAMES" for name in ("VIT", "DINOV2")},
    **{f"weights.torch_layout:{name}": f"models.{name.lower()}:TORCH_NAMES" for name in ("BIT", "RESNET")},
    "weights.torch_layout:model_type": "legacy:model_type",
    "weights.pytorch:fixed_settings": "legacy:fixed_settings",
}
OLD_MODULES = {"run", *(place.partition(":")[0] for place in MOVED)}


def _find(place: str) -> Any:
    module, _, name = place.partition(":")
    found = importlib.import_module(f"vitspur.{module}")
    return getattr(found, name) if name else found


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A moved module is the very module of its new place. Any other gains its moved names when they are asked for."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith("vitspur.") or fullname.removeprefix("vitspur.") not in OLD_MODULES:
            return None
        real = importlib.machinery.PathFinder.find_spec(fullname, path)
        if real and real.origin:
            real.loader = _SourceLoader(fullname, real.origin)
            return real
        return importlib.machinery.ModuleSpec(fullname, self, is_package=fullname == "vitspur.run")

    def exec_module(self, module: ModuleType) -> None:
        if new := MOVED.get(module.__name__.removeprefix("vitspur.")):
            sys.modules[module.__name__] = _find(new)
        _add_moved_names(module)


class _SourceLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_moved_names(module)


def _add_moved_names(module: ModuleType) -> None:
    def moved_name(name: str) -> Any:
        if new := MOVED.get(f"{module.__name__.removeprefix('vitspur.')}:{name}"):
            return _find(new)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = moved_name
