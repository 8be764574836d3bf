"""A model has learnt its training images, so its answers on them would hide what a repair could gain."""

import numpy as np

from vitspur.repairs.pool import folds_of
from vitspur.stats import cross_validation
from vitspur.stats.heads import Head, Sample
from vitspur.stats.intervals import Bounded

LEVEL = 0.05
MORE_ERRORS = 2  # times as many on validation as on training, from which the backbone has learnt the training images


class Baseline:
    """Gives the trained head's answers as if every image were new to it. Rows are training's, then validation's."""

    def __init__(self, trained: Head, train: Sample, val: Sample, seed: int, is_frozen: bool | None) -> None:
        """`is_frozen` says whether training left the backbone as it was. With None, the errors tell."""
        self._trained = trained
        self._num_training = len(train)
        self._stand_ins: list[tuple[np.ndarray, Head]] = []
        self.can_judge_training = bool(is_frozen)
        if is_frozen is False or not len(train):
            return

        both = train + val
        self._stand_ins = [(fold, self._stand_in(both, fold)) for fold in folds_of(both.without_attributes(), seed)]
        rows = np.arange(len(both))
        is_wrong = self._of_stand_ins(both.features, rows).argmax(axis=1) != both.labels
        of_training = is_wrong[: len(train)]
        if is_frozen is None:
            self.can_judge_training = not _has_learnt(of_training.mean(), is_wrong[len(train) :])
        head_has_learnt = np.mean(trained.predict(train.features) != train.labels) < of_training.mean()
        if not (self.can_judge_training and head_has_learnt):
            self._stand_ins = []

    @property
    def has_stand_in(self) -> bool:
        return bool(self._stand_ins)

    def logits(self, features: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """`origins` has each image's row, or that of its original."""
        logits = self._trained.logits(features)
        if self._stand_ins:
            of_training = origins < self._num_training
            logits[of_training] = self._of_stand_ins(features[of_training], origins[of_training])
        return logits

    def _stand_in(self, both: Sample, fold: np.ndarray) -> Head:
        """Returns a plain head of the other folds, scaled to be as confident as the trained one."""
        plain = cross_validation.plain(both.features[~fold], both.labels[~fold], len(self._trained.bias))
        wanted, own = (head.logits(both.features).std(axis=1).mean() for head in (self._trained, plain))
        scale = wanted / own if wanted and own else 1.0
        return Head(plain.kernel * scale, plain.bias * scale)

    def _of_stand_ins(self, features: np.ndarray, origins: np.ndarray) -> np.ndarray:
        logits = np.zeros((len(features), len(self._trained.bias)), np.float32)
        for fold, head in self._stand_ins:
            logits[fold[origins]] = head.logits(features[fold[origins]])
        return logits


def _has_learnt(training_error: float, wrong_on_val: np.ndarray) -> bool:
    """Tells a backbone on whose training images any head does far better than on others."""
    if not len(wrong_on_val):
        return False
    on_val = Bounded.share(np.array(wrong_on_val.mean()), np.array(len(wrong_on_val)), LEVEL)
    return bool(on_val.low > MORE_ERRORS * training_error)
