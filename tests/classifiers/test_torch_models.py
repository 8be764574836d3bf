"""A state dict, a module, an adapter and a zero-shot model each give the scores that their own library gives."""

import argparse
import copy
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import logits, refused, snapshot
from PIL import Image

import vitspur

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")

MEAN = (0.4, 0.5, 0.6)
FLAGS = ["--resize=40", "--crop=32", "--filter=bicubic", "--mean=0.4,0.5,0.6", "--std=0.25", "--class-names=cat,dog"]
VIT = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT |= {"image_size": 32, "patch_size": 16, "initializer_range": 0.3}


@pytest.fixture
def photos(here):
    torch.manual_seed(0)
    return f"--data={pets.folders(count=3)}", "--quick"


def pictures():
    return [Image.open(path) for path in sorted(Path("photos").glob("*/*.png"))]


def transform(mean=MEAN, grey=False):
    steps = torchvision.transforms
    return steps.Compose(
        [
            *[steps.Grayscale()] * grey,
            steps.Resize(40, steps.InterpolationMode.BICUBIC),
            steps.CenterCrop(32),
            steps.ToTensor(),
            steps.Normalize(mean, 0.25),
        ]
    )


def assert_scores_of(net, prepare=None, workdir="audit"):
    with torch.no_grad():
        answer = net.eval()(torch.stack([(prepare or transform())(image) for image in pictures()]))
    expected = getattr(answer, "logits", answer).numpy()
    assert np.ptp(expected, axis=0).min() > 1e-3
    np.testing.assert_allclose(logits(Path(workdir)), expected, atol=2e-5, rtol=1e-4)


def small_resnet(**options):
    return timm.create_model("test_resnet", num_classes=2, zero_init_last=False, **options)


def prefixed(prefix, net):
    return {prefix + name: tensor for name, tensor in net.state_dict().items()}


@pytest.mark.parametrize(
    ("file", "wrap"),
    [
        ("net.pth", lambda net: net.state_dict()),
        ("net.safetensors", lambda net: prefixed("_orig_mod.", net)),
        ("best.pth.tar", lambda net: {"epoch": 3, "state_dict": prefixed("module.", net), "optimizer": {"state": {}}}),
        ("last.ckpt", lambda net: {"state_dict": prefixed("backbone.", net) | {"criterion.weight": torch.ones(2)}}),
    ],
)
def test_a_state_dict_as_training_scripts_save_it(audit, photos, file, wrap):
    from safetensors.torch import save_file

    net = small_resnet()
    (save_file if file.endswith("safetensors") else torch.save)(wrap(net), file)
    refused(audit(*photos, f"--model={file}", *FLAGS)[0], file, "--architecture")
    assert audit(*photos, f"--model={file}", "--architecture=test_resnet", *FLAGS)[0].status == 0
    assert_scores_of(net)


def test_torchvisions_resnet_with_one_channel_a_dropout_and_its_classes(audit, photos):
    net = torchvision.models.resnet18()
    net.conv1 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    net.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(512, 2))
    torch.save({"model": net.state_dict(), "class_to_idx": {"cat": 0, "dog": 1}}, "net.pt")
    flags = *photos, "--model=net.pt", "--architecture=resnet18", *FLAGS[:3], "--std=0.25"
    refused(audit(*flags, FLAGS[3])[0], "one channel")
    assert "fc.1 as its head" in audit(*flags, "--mean=0.4")[0].stdout
    assert_scores_of(net, transform(0.4, grey=True))


def test_an_architecture_takes_arguments_but_no_code_and_no_weights(audit, photos):
    net = timm.create_model("test_vit", num_classes=2, img_size=32)
    torch.save(net.state_dict(), "net.pth")
    flags = *photos, "--model=net.pth", *FLAGS
    refused(audit(*flags, "--architecture=test_vit")[0], "pos_embed")
    for arguments in ("(img_size=print(1))", "(checkpoint_path='net.pth')", "(**{'pretrained': True})"):
        refused(audit(*flags, f"--architecture=test_vit{arguments}")[0], "plain values")
    audit(*flags, "--architecture=timm:test_vit(img_size=32)")
    assert_scores_of(net)


def test_tensors_that_find_no_place_are_refused(audit, photos):
    net = small_resnet()
    flags = *photos, "--model=net.pth", "--architecture=test_resnet", *FLAGS
    with_a_head_of_its_own = prefixed("backbone.", net) | prefixed("head.", torch.nn.Linear(2, 2))
    lacking = {name: tensor for name, tensor in net.state_dict().items() if name != "bn1.bias"}
    for state, message in [(with_a_head_of_its_own, "also has head.weight"), (lacking, "lacks bn1.bias")]:
        torch.save(state, "net.pth")
        refused(audit(*flags)[0], message)


def test_a_moving_average_beside_the_weights_needs_a_choice(audit, photos):
    average = small_resnet()
    torch.save({"state_dict": small_resnet().state_dict(), "state_dict_ema": prefixed("module.", average)}, "net.pth")
    flags = *photos, "--model=net.pth", "--architecture=test_resnet", *FLAGS
    refused(audit(*flags)[0], "--weights-key=state_dict_ema")
    audit(*flags, "--weights-key=state_dict_ema")
    assert_scores_of(average)


def test_a_setting_that_no_tensor_shows_must_be_stated(audit, photos):
    net = torchvision.models.googlenet(num_classes=2, transform_input=True, aux_logits=False, init_weights=False)
    for layer in net.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(net.state_dict(), "net.pth")
    refused(audit(*photos, "--model=net.pth", "--architecture=googlenet", *FLAGS)[0], "(transform_input=True)")
    audit(*photos, "--model=net.pth", "--architecture=googlenet(transform_input=True)", *FLAGS)
    assert_scores_of(net)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_no_code_runs_from_a_checkpoint(audit, photos):
    torch.save({"state_dict": small_resnet().state_dict(), "trap": Trap()}, "net.ckpt")
    refused(audit(*photos, "--model=net.ckpt", "--architecture=test_resnet", *FLAGS)[0], "net.ckpt", "could run code")
    assert not Path("sprung").exists()


@pytest.mark.slow
def test_the_advice_for_a_refused_checkpoint_works(audit, photos):
    net = small_resnet()
    torch.save({"model": net, "args": argparse.Namespace(rate=0.1)}, "my net.pt")
    printed, _ = audit(*photos, "--model=my net.pt", "--architecture=test_resnet", *FLAGS)
    subprocess.run([sys.executable, *shlex.split(printed.stderr.splitlines()[-1])[1:]], check=True)
    audit(*photos, "--model=weights_only.pth", "--architecture=test_resnet", *FLAGS)
    assert_scores_of(net)


def test_a_module_is_evaluated_with_its_transform_and_left_as_it_is(photos):
    net = small_resnet(drop_rate=0.5).train()
    before = copy.deepcopy(net.state_dict())
    vitspur.audit(net, "photos", workdir="audit", quick=True, transform=transform(), class_names=["cat", "dog"])
    assert net.training and not net.fc._forward_hooks
    assert all(tensor.equal(before[name]) for name, tensor in net.state_dict().items())
    assert_scores_of(net)

    with pytest.raises(vitspur.InputError, match="transform="):
        vitspur.audit(net, "photos", quick=True)
    flipping = torchvision.transforms.Compose([torchvision.transforms.RandomCrop(24), transform()])
    with pytest.raises(vitspur.InputError, match="random"):
        vitspur.audit(net, "photos", quick=True, transform=flipping)


def lora(base, **settings):
    peft = pytest.importorskip("peft")
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=6, **settings))
    for weights in adapted.parameters():
        if weights.requires_grad:
            weights.data.normal_(0, 0.3)
    adapted.save_pretrained("adapter")
    return adapted


@pytest.mark.parametrize("settings", [{}, {"use_rslora": True, "use_dora": True, "bias": "all"}])
def test_an_adapter_with_a_new_head_on_a_base_that_has_none(audit, photos, transformers, settings):
    transformers.ViTModel(transformers.ViTConfig(**VIT | {"num_hidden_layers": 2})).save_pretrained("base")
    (processor := transformers.ViTImageProcessor(size=32)).save_pretrained("base")
    base = transformers.ViTForImageClassification.from_pretrained("base", num_labels=2)
    adapted = lora(base, target_modules="all-linear", modules_to_save=["classifier"], **settings)
    before = snapshot(Path())
    refused(audit(*photos, "--model=adapter")[0], "--class-names")
    printed, _ = audit(*photos, "--model=adapter", "--class-names=cat,dog")
    assert printed.status == 0, printed.stderr
    assert_scores_of(adapted, lambda image: processor(image, return_tensors="pt")["pixel_values"][0])
    assert all(path.read_bytes() == content for path, content in before.items())

    Path("base").rename("moved")
    refused(audit(*photos, "--model=adapter")[0], "adapter_config.json", "--base-model")
    transformers.ViTModel(transformers.ViTConfig(**VIT)).save_pretrained("shallow")
    refused(audit(*photos, "--model=adapter", "--base-model=shallow", *FLAGS)[0], "does not fit")
    shutil.copytree("moved", "adapter", dirs_exist_ok=True)
    refused(audit(*photos, "--model=adapter")[0], "merged")


def test_an_adapter_without_a_head_on_a_base_without_one_is_refused(audit, photos, transformers):
    transformers.ViTModel(transformers.ViTConfig(**VIT)).save_pretrained("base")
    lora(transformers.ViTForImageClassification.from_pretrained("base"), target_modules="all-linear")
    refused(audit(*photos, "--model=adapter", *FLAGS)[0], "base has no weights for classifier")


def test_an_adapter_on_a_timm_model(audit, photos):
    timm.models.save_for_hf(timm.create_model("test_resnet", zero_init_last=False), "base", safe_serialization=True)
    base = timm.create_model("local-dir:base", pretrained=True, num_classes=2)
    adapted = lora(base, target_modules=["conv2"], modules_to_save=["fc"])
    printed, _ = audit(*photos, "--model=adapter", "--base-model=base", *FLAGS)
    assert printed.status == 0, printed.stderr
    assert_scores_of(adapted)


def save_tokenizer(transformers, folder):
    letters = "abcdefghijklmnopqrstuvwxyz."
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    Path(folder, "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    Path(folder, "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_a_model_of_images_and_texts_classifies_by_prompts(audit, command, photos, transformers, kind):
    text = VIT | {"vocab_size": 56, "bos_token_id": 54, "eos_token_id": 55, "pad_token_id": 55}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=VIT)
    net = getattr(transformers, f"{kind}Model")(config).eval()
    net.save_pretrained("net")
    refused(audit(*photos, "--model=net", *FLAGS)[0], "tokenizer")
    tokenizer = save_tokenizer(transformers, "net")
    printed, _ = audit(*photos, "--model=net", *FLAGS[:-1], "--prompt=an x of a {}")
    assert printed.status == 0, printed.stderr

    padding = {"padding": "max_length", "max_length": 64} if kind == "Siglip" else {"padding": True}
    tokens = tokenizer(["an x of a cat", "an x of a dog"], return_tensors="pt", **padding)
    expected = net(**tokens, pixel_values=torch.stack(list(map(transform(), pictures())))).logits_per_image
    np.testing.assert_allclose(logits(Path("audit")), expected.detach(), atol=1e-4)
    refused(audit(*photos, "--model=net", *FLAGS[:-1], "--label-map=cat=0;dog=1")[0], "needs words")
    refused(command("predict", "--model=net", *FLAGS[:-1], "photos"), "--class-names")


@pytest.mark.hub
@pytest.mark.longest
def test_real_siglip_by_its_hub_name(audit, here, transformers):
    name = "google/siglip-base-patch16-224"
    pets.folders(count=2, colours={"red_wall": (200, 40, 40), "blue_wall": (40, 40, 200)})
    printed, found = audit("--data=photos", f"--model={name}", "--config.eval.interventions=")
    assert found["splits"]["test"]["average"] == 1, printed.stderr
    texts = ["a photo of a blue wall.", "a photo of a red wall."]
    processor = transformers.AutoProcessor.from_pretrained(name)
    inputs = processor(text=texts, images=pictures(), padding="max_length", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).logits_per_image.detach()
    np.testing.assert_allclose(logits(Path("audit")), expected, atol=1e-3)
