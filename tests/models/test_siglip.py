"""SigLIP's two towers and its tokenizer, against transformers."""

import io

import numpy as np
import pytest
import sentencepiece
from helpers import curves, refused, results, train_flags
from PIL import Image

import vitspur
from vitspur.annotators import fetching
from vitspur.annotators.words import VOCABULARY
from vitspur.models import zoo
from vitspur.models.siglip import Siglip
from vitspur.weights import siglip

TEXTS = ["a photo of forest", "This is an X-ray, I think!", "a  photo with a QR code", "ruler " * 80]


@pytest.fixture
def small(transformers, tmp_path, monkeypatch):
    """The folder of transformers' own model, with every tensor random."""
    import torch

    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.SiglipConfig(text_config=shape | {"vocab_size": 60}, vision_config=shape | {"image_size": 32})
    torch.manual_seed(0)
    model = transformers.SiglipModel(config)
    for tensor in model.state_dict().values():
        tensor.add_(0.2 * torch.randn_like(tensor))
    model.save_pretrained(tmp_path / "siglip")
    words = (word.lower() for one in VOCABULARY.values() for word in one["words"])
    pieces = io.BytesIO()
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=words, model_writer=pieces, vocab_size=60, **ids)
    (tmp_path / "siglip/spiece.model").write_bytes(pieces.getvalue())
    monkeypatch.setitem(zoo.MODELS, "siglip_b16", zoo.ModelSpec(Siglip(16, 32, 2, 2), zoo.CENTRED))
    return tmp_path / "siglip"


def assert_as_in_transformers(transformers, weights, images):
    import torch

    ours = vitspur.load("siglip_b16", weights)
    path = fetching.fetch("siglip_b16", str(weights), "eval.word_weights", beside=siglip.TOKENIZER)
    text = siglip.read_text(path)
    theirs = transformers.SiglipModel.from_pretrained(path.parent).eval()
    tokenizer = transformers.SiglipTokenizer(str(path.with_name("spiece.model")))
    ids = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=64)["input_ids"]
    pixels = ours.preprocess(images)
    assert text.tokens(TEXTS).tolist() == ids
    with torch.no_grad():
        seen = theirs.vision_model(torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2)).pooler_output
        read = theirs.text_model(torch.tensor(ids)).pooler_output
    gaps = (
        np.abs(ours.features(pixels) - seen.numpy()),
        np.abs(text.network.run(text.params, np.array(ids)) - read.numpy()),
    )
    print("The largest gaps, of the image and the text:", *(gap.max() for gap in gaps))
    assert all(gap.max() < 3e-4 for gap in gaps)


def test_both_towers_match_on_random_weights(transformers, small):
    assert_as_in_transformers(transformers, small, [Image.effect_noise((40, 30), 80).convert("RGB")])


@pytest.mark.hub
def test_both_towers_match_on_the_published_weights(transformers, real_data, as_users_compile):
    assert_as_in_transformers(transformers, "google/siglip-base-patch16-224", sorted(real_data.glob("photos/*.jpg")))


@pytest.mark.slow
def test_it_is_fine_tuned_exported_and_scores_the_users_words(small, birds, tmp_path, command):
    settings = {"model__name": "siglip_b16", "model__weights": small, "eval__analyses": "rollout"}
    settings |= {"eval__interventions": "names", "eval__word_weights": small, "eval__words": "ruler, <b>pen</b>"}
    done = command(*train_flags(birds, tmp_path / "run", **settings, train__learning_rate=0.01))
    assert done.status == 0, done.stderr
    found = results(tmp_path / "run")
    assert "class token" in found["skipped"]["rollout"] and np.isfinite(curves(tmp_path / "run")["train/loss"]).all()
    assert [one["name"] for one in found["names"]["own_words"]] == ["ruler", "<b>pen</b>"]
    assert "<b>pen" not in (tmp_path / "run/report.html").read_text()

    export = "export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'model'}"
    refused(command(*export, "--format=transformers"), "no classifier that pools as siglip_b16 does")
    assert command(*export).status == 0
    before, after = (
        one.params["pool"]["probe"] for one in (vitspur.load("siglip_b16", small), vitspur.load(tmp_path / "model"))
    )
    assert 0 < np.abs(after - before).max() < 0.1
