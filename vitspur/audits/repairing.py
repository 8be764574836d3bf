"""A repair finds the cues, tries each remedy, writes the model back if one is clearly better, and audits the result."""

from pathlib import Path
from typing import Any

import numpy as np

from vitspur import files, pipeline
from vitspur.audits import examining, training_data, verifying
from vitspur.audits.examining import Done, Subject
from vitspur.checks.context import Context
from vitspur.classifiers.base import Ability, Classifier
from vitspur.classifiers.last_layer import NoLastLayerError
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.reheaded import Backbone, Reheaded
from vitspur.errors import InputError, VitspurError, without_folders
from vitspur.pipeline import Examination
from vitspur.repairs import before_and_after, contest, mending, writing
from vitspur.repairs.mending import Mended
from vitspur.repairs.planning import LEAST_PER_CLASS
from vitspur.repairs.tuning import Tuner
from vitspur.results import audit_folder

NOT_IN_A_REPAIR: tuple[Ability, ...] = ("features", "attention", "masking")


def repair(subject: Subject) -> Done:
    request = subject.request
    model = subject.context.classifier
    if request.tune and not isinstance(model, OutsideNetwork):
        raise InputError(
            f"--tune trains blocks in JAX, and {model.name} does not run there. It takes a run, an export, and the "
            "timm or transformers folder of a ViT, DeiT, DINOv2, BiT or ResNet-50. Leave it out."
        )
    if not isinstance(model, OutsideModel) or not model.origin:
        training_data.check(request.output, subject.rows, "--output")
        return examining.audit(subject)

    _check_rows(subject)
    backbone = _backbone(model, subject.context)
    tuner = (
        Tuner(model, request.tune, subject.context.progress)
        if isinstance(model, OutsideNetwork) and request.tune
        else None
    )
    as_it_came = Reheaded(backbone, backbone.scorer(backbone.head))
    fitting = training_data.of_records(_with(subject.context, as_it_came), subject.rows.for_fitting)
    columns = training_data.attributes(fitting, contest.originals(fitting).records)
    workdir = examining.workdir_of(subject)
    output = Path(request.output).expanduser()

    # The model moves into its folder last, so that a folder which has one has a finished report too.
    with (
        files.filling(output, last=writing.main_file(model).parts[0]) as model_draft,
        audit_folder.drafting(workdir, subject.stored_config, request.outputs) as draft,
    ):
        mended = mending.mend(fitting, backbone, columns, subject.config.refit.sample, tuner)
        written = _write_and_check(subject, backbone, mended, fitting, model_draft) if mended.chosen else {}
        originals = contest.originals(fitting)
        note = training_data.write(
            draft / audit_folder.TRAINING_DATA, fitting, subject.rows, originals, mended.evidence
        )
        examination, results = _audit_both(subject, as_it_came, backbone, mended, draft)
        results["repaired"] |= written
        results["notes"].append(note)
        page = examining.write(subject, examination, results, draft)
    return Done(results, workdir, page)


def _check_rows(subject: Subject) -> None:
    records = subject.rows.for_fitting
    if not records:
        raise InputError(
            "--data has only test images, or images that share a copy or a unit with them, and a repair must not "
            "learn from those. Give training or validation rows too."
        )
    classes = subject.context.classes
    counts = np.bincount([record.label for record in records], minlength=len(classes))
    if counts.min() < LEAST_PER_CLASS:
        raise InputError(
            f"A new head needs {LEAST_PER_CLASS} or more training or validation images of each class, but "
            f"{classes[counts.argmin()]} has {counts.min()}. Add some, or leave the class out with --class-map."
        )


def _backbone(model: OutsideModel, context: Context) -> Backbone:
    """Refuses a model whose scores its last layer does not explain."""
    images = verifying.sample(context.dataset.images("test"))
    logits = verifying.logits(model, images)
    try:
        backbone = Backbone(model)
        has_features = isinstance(model, OutsideNetwork) or (model.tap and model.tap.caught)
        features = backbone.features(images) if has_features else np.empty((0, 0))
        fits = features.shape[1] == len(backbone.head.kernel)
        if not fits or verifying.difference(backbone.head.logits(features), backbone.of_the_classes(logits)) is None:
            raise NoLastLayerError("its scores are not those of its last linear layer")
    except NoLastLayerError as reason:
        raise InputError(
            f"{model.name} has no head to replace, as {str(reason).rstrip('.')}. For weights and edited images to "
            f"retrain it on, run vitspur audit with {training_data.FLAG}=DIR."
        ) from None
    return backbone


def _with(context: Context, classifier: Classifier, draft: Path | None = None) -> Context:
    other = context.with_classifier(classifier, draft / "analyses" if draft else None)
    other.lacks = {**dict.fromkeys(NOT_IN_A_REPAIR, "a repair runs only what decides the verdict"), **context.lacks}
    return other


def _write_and_check(
    subject: Subject, backbone: Backbone, mended: Mended, fitting: Context, draft: Path
) -> dict[str, Any]:
    """Returns what the results say of the written model."""
    assert mended.chosen
    model = backbone.model
    remedy = mended.chosen
    record = {"name": remedy.name, "method": remedy.method, "against": mended.comparison["against"]}
    left_out = writing.write(model, writing.Replacement(backbone.as_its_own(remedy.head), remedy.blocks, record), draft)

    main_file = writing.main_file(model)
    path = draft / main_file if main_file.suffix.lower() == ".onnx" else draft
    again = verifying.reopened(model, path, subject.request.options)
    images = verifying.sample(contest.originals(fitting))
    difference = verifying.difference(remedy.scorer(images), backbone.of_the_classes(verifying.logits(again, images)))
    if difference is None:
        raise VitspurError(
            f"The repaired model, {again.card.runs}, does not give the logits that it was fitted to give, so nothing "
            "is written. If its weights have 16 bits, save the model in float32 and repair that."
        )
    return {
        "output": without_folders(subject.request.output),
        "files": sorted(path.name for path in draft.iterdir()),
        "left_out": left_out,
        "checked": {"how": again.card.runs, "images": len(images.records), "difference": difference},
    }


def _audit_both(
    subject: Subject, as_it_came: Classifier, backbone: Backbone, mended: Mended, draft: Path
) -> tuple[Examination, dict[str, Any]]:
    """Tests the same cues on both models. Returns the audit of the repaired one, or of the only one."""
    known = {cue.definition: cue for cue in (*mended.evidence.cues, *subject.context.known_cues)}

    def examine(classifier: Classifier, folder: Path) -> tuple[Examination, dict[str, Any]]:
        context = _with(subject.context, classifier, folder)
        context.known_cues = list(known.values())
        examination = pipeline.examine(context)
        return examination, examining.results_of(subject, examination)

    remedy = mended.chosen
    entries = {"repair": mended.comparison, "refitted_head": remedy.name if remedy else None}
    if not remedy:
        examination, results = examine(as_it_came, draft)
        return examination, results | entries | {"repaired": {"output": None}}

    with audit_folder.drafting(draft / audit_folder.ORIGINAL, subject.stored_config) as inner_draft:
        examination, before = examine(as_it_came, inner_draft)
        examining.write(subject, examination, before, inner_draft)
    # Without test images, the judged ones were fitted on. Each is then answered by a fit that did not see it.
    is_cross_fitted = not remedy.held_out.keys().isdisjoint(subject.context.dataset.images("test").ids.tolist())
    repaired = Reheaded(backbone, remedy.scorer, remedy.held_out if is_cross_fitted else None)
    repaired.name = f"{as_it_came.name} (repaired)"
    examination, after = examine(repaired, draft)
    record = before_and_after.record(before, after) | {"method": remedy.method, "is_cross_fitted": is_cross_fitted}
    return examination, after | entries | {"repaired": record}
