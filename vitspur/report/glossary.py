"""The page explains each term that it uses in a line."""

import re

TERMS = {
    "shortcut": "Something that goes with a class in the data, is not what the class is, and sways the model.",
    "suspect": "A kind of image that the model fails on. Only a person can say whether it belongs to the class.",
    "cue": "Anything in an image, or any column of the table, that a model could go by.",
    "points": "Percentage points of accuracy: from 90% to 70% is 20 points.",
    "interval": "The range, often in brackets, in which the true figure lies, given how few images there are.",
    "control": "The same edit without the cue, so that marks of pasting are on both sides of the comparison.",
    "model-labelled": "Named or grouped by another model, which can be wrong. Trust the pictures over the name.",
    "worst group": "The accuracy on the kind of image that the model does worst on.",
    "AUROC": "How well a score ranks one class above the others: 50% is guessing, and 100% is perfect.",
    "cross-validated": "Each image is answered by a fit that left it out.",
    "held out": "Not used to fit the model, so that its answers there are a fair test.",
    "head": "A model's last layer, which turns what it has seen into a score for each class.",
    "logit": "A class's raw score, before it is made a probability.",
    "mask": "The part of an image that is the object.",
    "patch": "A small square of an image.",
    "calibration error": "The mean gap between how sure the model is and how often it is right.",
    "rollout": "A map of the patches that a transformer's answer draws on.",
    "OOD": "Out of distribution: an image that shows none of the classes.",
    "FPR95": "The share of such images that pass for known ones, where 95% of the known ones pass.",
    "slice": "A cluster of images that look alike to the model.",
    "ridge regression": "A least-squares fit that keeps its weights small.",
    "SigLIP": "A public model that scores how well words suit an image.",
}


def used_in(text: str) -> dict[str, str]:
    return {term: line for term, line in TERMS.items() if re.search(rf"\b{term}s?\b", text, re.IGNORECASE)}
