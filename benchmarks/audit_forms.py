"""Audits one real ResNet-50 in four forms, and compares each with what transformers itself predicts.

The model is microsoft/resnet-50, with a two-class head fitted on the training split of a set in Waterbirds' layout.

    python benchmarks/audit_forms.py DATA FOLDER    # needs the extras transformers and onnx, and the package onnx
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import vitspur
from vitspur.data import readers
from vitspur.data.formats import images
from vitspur.data.records import Record
from vitspur.results import predictions

NAME = "microsoft/resnet-50"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    source = readers.read("waterbirds", args.data)
    folder = args.folder / "resnet50-birds"
    torch.set_grad_enabled(False)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(NAME)
    labels = dict(enumerate(source.classes))
    model = transformers.AutoModelForImageClassification.from_pretrained(
        NAME, id2label=labels, ignore_mismatched_sizes=True
    ).eval()

    def over(records: list[Record], network: Any, output: str) -> np.ndarray:
        batches = (records[start : start + 16] for start in range(0, len(records), 16))
        inputs = (
            processor([images.decode(record.image) for record in batch], return_tensors="pt") for batch in batches
        )
        return np.concatenate([network(**pixels)[output].flatten(1).numpy() for pixels in inputs])

    training = source.in_split("train")
    test = source.in_split("test")
    head = LogisticRegression(max_iter=1000)
    head.fit(over(training, model.resnet, "pooler_output"), [record.label for record in training])
    model.classifier[1].weight[:] = torch.tensor(np.outer([-0.5, 0.5], head.coef_))
    model.classifier[1].bias[:] = torch.tensor([-0.5, 0.5] * head.intercept_)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    names = {"input_names": ["pixel_values"], "output_names": ["logits"], "dynamic_axes": {"pixel_values": [0]}}
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), folder / "net.onnx", dynamo=False, **names)

    expected = softmax(over(test, model, "logits"), axis=1)
    with (args.folder / "answers.csv").open("w", newline="") as file:
        header = ["path", "prediction", *(f"score_{name}" for name in source.classes)]
        rows = ([record.id, labels[row.argmax()], *row] for record, row in zip(test, expected, strict=True))
        csv.writer(file).writerows([header, *rows])

    def function(pictures: list[Image.Image]) -> np.ndarray:
        return model(**processor(pictures, return_tensors="pt")).logits.numpy()

    forms: dict[str, Any] = {"folder": folder, "onnx": folder / "net.onnx", "function": function, "predictions": None}
    print(
        "| form | other predictions | largest gap in probability | verdict | average | worst group |\n"
        + "|---" * 6
        + "|"
    )
    for form, given in forms.items():
        stored = "" if given else args.folder / "answers.csv"
        only = {"eval.interventions": ""}
        audit = vitspur.audit(given, args.data, workdir=args.folder / form, predictions=stored, config=only)
        result = audit.results["splits"]["test"]
        probabilities = softmax(
            np.asarray(predictions.read_logits(audit.workdir / "predictions/test.csv", test)), axis=1
        )
        differ = (probabilities.argmax(1) != expected.argmax(1)).sum()
        gap = np.abs(probabilities - expected).max()
        shares = f"{result['average']:.1%} | {result['worst_group']:.1%}"
        print(
            f"| {form} | {differ} of {len(test):,} | {gap:.0e} | {audit.verdict} | {shares} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
