"""A model from elsewhere has its own way to resize and crop an image. This does it as that model's library does."""

import dataclasses

from PIL import Image

from vitspur.data.formats.images import MAX_PIXELS


@dataclasses.dataclass(frozen=True)
class Framing:
    resize: int | tuple[int, int]  # the shorter side, or height and width
    crop: tuple[int, int] | None  # from the centre
    resample: Image.Resampling
    rounds_offset: bool = False  # as torchvision does; transformers rounds it down

    @property
    def size(self) -> tuple[int, int] | None:
        """Returns the height and width of the result, or None if they vary."""
        return self.crop or (None if isinstance(self.resize, int) else self.resize)

    def scaled(self, factor: float) -> "Framing":
        """Returns the same view of an image, at another resolution."""

        def both(sides: tuple[int, int]) -> tuple[int, int]:
            return round(sides[0] * factor), round(sides[1] * factor)

        resize = round(self.resize * factor) if isinstance(self.resize, int) else both(self.resize)
        return dataclasses.replace(self, resize=resize, crop=both(self.crop) if self.crop else None)

    def __call__(self, image: Image.Image) -> Image.Image:
        if isinstance(self.resize, int):
            width, height = (int(self.resize * side / min(image.size)) for side in image.size)
        else:
            height, width = self.resize
        if width * height > MAX_PIXELS:
            raise ValueError(f"resized to {width} x {height}, it would be over the limit of {MAX_PIXELS:,} pixels")
        image = image.resize((width, height), self.resample)
        if not self.crop:
            return image
        spares = height - self.crop[0], width - self.crop[1]
        top, left = (round(spare / 2) if self.rounds_offset else spare // 2 for spare in spares)
        return image.crop((left, top, left + self.crop[1], top + self.crop[0]))

    def __str__(self) -> str:
        size = f"a shorter side of {self.resize}" if isinstance(self.resize, int) else "{} x {}".format(*self.resize)
        crop = ", cropped to the central {} x {}".format(*self.crop) if self.crop else ""
        return f"resized to {size} px ({self.resample.name.lower()}){crop}"
