"""An image's size and aspect are measured, but no edit can move them alone."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vitspur.checks.edits import Materials
from vitspur.checks.properties.interventions import Cue, Intervention
from vitspur.data.image_sets import ImageSet


class Shape(Intervention):
    most_tests = 0

    def measure(self, image: Image.Image, original_size: tuple[int, int]) -> tuple[int, int]:
        return original_size

    def cues(self, measurements: Sequence[tuple[int, int]], images: ImageSet, materials: Materials) -> list[Cue]:
        widths, heights = np.array(measurements, float).T
        return [
            Cue("size", "large", "small", values=widths * heights),
            Cue("aspect", "wide", "tall", values=widths / heights),
        ]
