"""CLIP and SigLIP have no head. They classify an image by the text, of one for each class, that suits it best."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vitspur.classifiers import in_torch, torch_model
from vitspur.classifiers.cards import Card
from vitspur.classifiers.libraries import import_optional
from vitspur.classifiers.outside import OutsideModel
from vitspur.classifiers.preprocessing import Preprocessing
from vitspur.data.records import Source
from vitspur.errors import InputError, first_few
from vitspur.weights import stated

PROMPT = "a photo of a {}."
VOCABULARIES = ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model")
TOKENIZER_FILES = (*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json")
NO_WORD = re.compile(r"n?\d+|true|false|yes|no")


def is_one(config: dict[str, Any]) -> bool:
    has_a_head = any(str(name).endswith("ForImageClassification") for name in config.get("architectures") or ())
    return config.get("model_type") in ("clip", "siglip") and not has_a_head


def tokenizer_files(folder: Path) -> Sequence[str]:
    """Returns the files that a model with this folder's config may need beside its weights."""
    return TOKENIZER_FILES if is_one(stated.config(folder)) else ()


class ZeroShot(OutsideModel):
    def __init__(
        self, card: Card, network: Any, tokenizer: Any, prepare: Callable[[Image.Image], Any], prompt: str
    ) -> None:
        super().__init__(card, self._scores, prepare)
        self._network = network.eval()
        self._tokenizer = tokenizer
        self._prompt = prompt

    def match_classes(self, source: Source, renaming: str = "") -> tuple[str, ...]:
        if self.card.class_names is None and not renaming:
            self.card = dataclasses.replace(self.card, class_names=source.classes)
        classes = super().match_classes(source, renaming)
        self.notes = [*self.notes, f"Its classes are texts: {first_few([f'“{text}”' for text in self._texts], 3)}."]
        return classes

    def own_logits(self, names: Sequence[str], prepared: Sequence[Any], what: str) -> np.ndarray:
        assert self._tokens  # A fault in the texts is none of an image's.
        return super().own_logits(names, prepared, what)

    @functools.cached_property
    def _texts(self) -> list[str]:
        names = self.card.class_names
        if not names or self.card.has_one_output:
            raise InputError(f"{self.name} chooses among texts. Give two or more classes as --class-names=cat,dog.")
        if odd := [name for name in names if NO_WORD.fullmatch(name.lower())]:
            raise InputError(
                f"{self.name} needs words for its classes, and not {first_few(odd)}. Name them, as in "
                f"--label-map='{odd[0]}=cat;...'."
            )
        return [self._prompt.replace("{}", name.replace("_", " ")) for name in names]

    @functools.cached_property
    def _tokens(self) -> dict[str, Any]:
        config = self._network.config
        longest = config.text_config.max_position_embeddings
        # SigLIP was trained on lower case, and with every text padded to one length.
        padding = (
            {"padding": "max_length", "max_length": longest} if config.model_type == "siglip" else {"padding": True}
        )
        texts = [text.lower() for text in self._texts]
        if too_long := [text for text in texts if len(self._tokenizer(text)["input_ids"]) > longest]:
            raise InputError(f"“{too_long[0]}” is over the {longest} tokens that {self.name} reads. Shorten --prompt.")
        tokens = self._tokenizer(texts, return_tensors="pt", **padding)
        if len(tokens["input_ids"].unique(dim=0)) < len(texts):
            raise InputError(f"{self.name} reads two of {first_few(texts)} as the same text. Give other --class-names.")
        return dict(tokens.to(self._network.device))

    @functools.cached_property
    def _text_embeddings(self) -> Any:
        size = self._network.config.vision_config.image_size
        return self._embed([np.zeros((3, size, size), np.float32)], self._tokens).text_embeds

    def _scores(self, pixels: list[np.ndarray]) -> Any:
        """The texts are embedded once. The network takes no images without one, though."""
        one_text = {key: tokens[:1] for key, tokens in self._tokens.items()}
        cosines = self._embed(pixels, one_text).image_embeds @ self._text_embeddings.T
        return cosines * self._network.logit_scale.exp() + getattr(self._network, "logit_bias", 0)

    def _embed(self, pixels: list[np.ndarray], tokens: dict[str, Any]) -> Any:
        import torch

        with torch.inference_mode():
            return self._network(pixel_values=torch.from_numpy(np.stack(pixels)).to(self._network.device), **tokens)


def read(name: str, folder: Path, config: dict[str, Any], given: Preprocessing | None, prompt: str) -> ZeroShot:
    prompt = prompt or PROMPT
    if "{}" not in prompt:
        raise InputError(f"--prompt needs {{}} where the class's name goes, as in '{PROMPT}'.")
    if not any((folder / file).is_file() for file in VOCABULARIES):  # transformers would make up an empty one.
        raise InputError(f"{name} has no head, and no {VOCABULARIES[0]} to read texts with. Save its tokenizer there.")
    loaded = in_torch.load(name, folder, config, bool(given), f"{name} classifies by texts", kind="AutoModel")
    transformers = import_optional("transformers", "transformers", f"{name} needs transformers")
    with in_torch.explained(name, "transformers"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **in_torch.LOCAL)
    loaded.network.requires_grad_(False)
    torch_model.to_the_best_device(loaded.network)
    card = Card(name, f"zero-shot, {loaded.runs}", preprocessing=given, outputs="logits", is_repeatable=True)
    return ZeroShot(card, loaded.network, tokenizer, given or loaded.prepare, prompt)
