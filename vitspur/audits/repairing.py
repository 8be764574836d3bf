"""A repair finds the cues, tries each remedy, writes the model back if one is clearly better, and audits the result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vitspur import files, pipeline
from vitspur.audits import examining, training_data, verifying
from vitspur.audits.examining import Done, Subject
from vitspur.checks import conclusion
from vitspur.checks.context import Context
from vitspur.checks.definitions import KnownCue
from vitspur.classifiers import in_module
from vitspur.classifiers.base import Ability, Classifier
from vitspur.classifiers.last_layer import NoLastLayerError
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.outside_network import OutsideNetwork
from vitspur.classifiers.reheaded import Backbone, Reheaded
from vitspur.classifiers.torch_model import TorchModel
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError, VitspurError, without_folders
from vitspur.pipeline import Examination
from vitspur.repairs import before_and_after, contest, mending, search, writing
from vitspur.repairs.mending import Mended, Remedy
from vitspur.repairs.planning import LEAST_PER_CLASS
from vitspur.repairs.tuning import Tuner
from vitspur.results import audit_folder
from vitspur.results.audit_folder import ORIGINAL, TRAINING_DATA
from vitspur.weights import stated

NOT_IN_A_REPAIR: tuple[Ability, ...] = ("features", "attention", "masking")


def repair(subject: Subject) -> Done:
    request = subject.request
    model = subject.context.classifier
    tuner = _tuner(model, request.tune, subject.context)
    if not isinstance(model, OutsideModel) or not model.origin:
        training_data.check(request.output, subject.rows, "--output")
        return examining.audit(subject)

    _check_rows(subject)
    backbone = _backbone(model, subject.context)
    judging = _for_a_repair(subject.context, Reheaded(backbone, backbone.scorer(backbone.head)))
    fitting = training_data.of_records(judging, subject.rows.for_fitting)
    originals = contest.originals(fitting)
    workdir = examining.workdir_of(subject)

    # The model moves into its folder last, so that a folder which has one has a finished report too.
    with (
        files.filling(Path(request.output).expanduser(), last=writing.main_file(model).parts[0]) as model_draft,
        audit_folder.drafting(workdir, subject.stored_config, request.outputs) as draft,
    ):
        # Without test images, what an audit flags on the judged ones may have a say.
        before = None if subject.rows.has_test else pipeline.examine(judging)
        flagged = conclusion.flagged(before.results) if before else []
        columns = training_data.attributes(fitting, originals.records)
        mended = mending.mend(fitting, backbone, columns, flagged, subject.config.refit.sample, tuner)
        written = _write_and_check(subject, backbone, mended, originals, model_draft)
        note = training_data.write(draft / TRAINING_DATA, fitting, subject.rows, originals, mended.evidence)

        judging = judging.knowing(mended.evidence.cues)
        if before is None or not _has_tested(before, mended.evidence.cues):
            before = pipeline.examine(judging)
        examination = before
        changes = {}
        if mended.chosen:
            with audit_folder.drafting(draft / ORIGINAL, subject.stored_config) as inner_draft:
                examining.write(subject, before, examining.results_of(subject, before), inner_draft)
            examination = _audit_the_result(judging, before, backbone, mended.chosen, subject.rows.has_test)
            changes = before_and_after.record(before.results, examination.results, not subject.rows.has_test)

        results = examining.results_of(subject, examination)
        results["notes"].append(note)
        results["repair"] = mended.comparison
        results["refitted_head"] = mended.chosen.name if mended.chosen else None
        results["repaired"] = written | changes
        page = examining.write(subject, examination, results, draft)
    return Done(results, workdir, page)


def module(subject: Subject, output: Path) -> Any:
    """Returns the repaired copy of a module that the user gave, or None for any other model."""
    model = subject.context.classifier
    if not (isinstance(model, TorchModel) and model.origin and model.origin.form == "module"):
        return None
    return in_module.with_weights(
        subject.request.model if callable(subject.request.model) else model.network, output / in_module.FILE
    )


def _tuner(model: Classifier, num_blocks: int, context: Context) -> Tuner | None:
    if not num_blocks:
        return None
    if not isinstance(model, OutsideNetwork):
        raise InputError(
            f"--tune trains blocks in JAX, and {model.name} does not run there. It takes a run, an export, and the "
            "timm or transformers folder of a ViT, DeiT, DINOv2, BiT or ResNet-50. Leave it out."
        )
    return Tuner(model, num_blocks, context.progress)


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
        if (
            not fits
            or verifying.difference(backbone.head.logits(features), backbone.of_the_classes(logits), model) is None
        ):
            raise NoLastLayerError("its scores are not those of its last linear layer")
    except NoLastLayerError as reason:
        raise InputError(
            f"{model.name} has no head to replace, as {str(reason).rstrip('.')}. For weights and edited images to "
            f"retrain it on, run vitspur audit with {training_data.FLAG}=DIR."
        ) from None
    return backbone


def _for_a_repair(context: Context, classifier: Classifier) -> Context:
    other = context.with_classifier(classifier)
    other.lacks = {**dict.fromkeys(NOT_IN_A_REPAIR, "a repair runs only what decides the verdict"), **context.lacks}
    deciding = [name for name in context.settings.interventions if name in (check.name for check in search.CHECKS)]
    other.settings = dataclasses.replace(context.settings, interventions=deciding)
    return other


def _write_and_check(
    subject: Subject, backbone: Backbone, mended: Mended, originals: ImageSet, draft: Path
) -> dict[str, Any]:
    """Returns what the results say of the written model."""
    if not mended.chosen:
        return {"output": None}
    model = backbone.model
    remedy = mended.chosen
    record = {"name": remedy.name, "method": remedy.method, "against": mended.comparison["against"]}
    left_out = writing.write(model, writing.Replacement(backbone.as_its_own(remedy.head), remedy.blocks, record), draft)

    main_file = writing.main_file(model)
    path = draft if main_file.name == stated.CONFIG else draft / main_file
    again = verifying.reopened(model, path, subject.request.options)
    images = verifying.sample(originals)
    difference = verifying.difference(
        remedy.scorer(images), backbone.of_the_classes(verifying.logits(again, images)), again
    )
    if difference is None:
        raise VitspurError(
            f"The repaired model, {again.card.runs}, does not give the logits that it was fitted to give, so nothing "
            "is written. If its weights have 16 bits, save the model in float32 and repair that."
        )
    output = without_folders(subject.request.output)
    assert model.origin
    to_audit = {"state_dict": f"{output}/{main_file}", "module": "FILE.py:NAME"}.get(model.origin.form, output)
    return {
        "output": output,
        "model": to_audit,
        "method": remedy.method,
        "files": sorted(path.name for path in draft.iterdir()),
        "left_out": left_out,
        "checked": {"how": again.card.runs, "images": len(images.records), "difference": difference},
    }


def _has_tested(examination: Examination, cues: Sequence[KnownCue]) -> bool:
    tested = {finding.definition for finding in conclusion.of_each_cue(examination.results)}
    return all(cue.definition in tested for cue in cues)


def _audit_the_result(
    judging: Context, before: Examination, backbone: Backbone, remedy: Remedy, has_test_images: bool
) -> Examination:
    """Tests every cue again. Images that were fitted on are each answered by a fit that left them out."""
    repaired = Reheaded(backbone, remedy.scorer, None if has_test_images else remedy.held_out)
    repaired.name = f"{repaired.name} (repaired)"
    return pipeline.examine(judging.knowing(conclusion.flagged(before.results)).with_classifier(repaired))
