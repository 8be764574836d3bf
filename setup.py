"""The package's metadata. constraints.txt has the exact versions tested."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

setup(
    name="vitspur",
    version=re.findall(r'__version__ = "(.+)"', (ROOT / "vitspur" / "__init__.py").read_text(encoding="utf-8"))[0],
    description="Does this image classifier rely on a shortcut? Worst-group accuracy for ViTs and CNNs, in JAX.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    classifiers=[
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Topic :: Scientific/Engineering :: Image Recognition",
    ],
    packages=[*find_packages(include=["vitspur", "vitspur.*"]), "vitspur.configs", "vitspur.configs.studies"],
    package_dir={"vitspur": "vitspur", "vitspur.configs": "configs"},
    package_data={"vitspur": ["py.typed"], "": ["*.html", "*.css", "*.js", "*.csv", "*.toml", "*.npz"]},
    entry_points={"console_scripts": ["vitspur = vitspur.commands.cli:main"]},
    install_requires=[
        "array-record>=0.10,<0.11",
        "cloudpickle>=3,<4",
        "clu>=0.0.12,<0.1",
        "defusedxml>=0.7,<0.8",
        "etils[epath-gcs]>=1.15,<2",
        "filelock>=3.16,<5",
        "flatbuffers>=24",  # jax.export imports it without declaring it.
        "flax>=0.12.8,<0.13",
        "grain>=0.2.19,<0.3",
        "huggingface-hub>=1,<3",
        "importlib-resources>=6,<8",  # TFDS imports it without declaring it.
        "jax>=0.10.2,<0.13",
        "jaxlib>=0.10.2,<0.13",
        "jinja2>=3.1,<4",
        "joblib>=1.4,<2",
        "matplotlib>=3.9,<4",
        "ml-collections>=1.1,<2",
        "numpy>=2,<3",
        "openpyxl>=3.1,<4",
        "optax>=0.2.9,<0.3",
        "orbax-checkpoint>=0.12.13,<0.13",
        "pillow>=11,<14",
        "platformdirs>=4,<5",
        "pooch>=1.8,<2",
        "pyarrow>=17",
        "rich>=14,<16",
        "safetensors>=0.6,<1",
        "scikit-learn>=1.8,<1.12",  # 1.12 drops liblinear, which DFR is defined by.
        "scipy>=1.14,<2",
        "sentencepiece>=0.2,<0.3",
        "tensorboard>=2.19,<3",
        "tensorflow-datasets>=4.9.10,<4.10",
        "threadpoolctl>=3.2,<4",
    ],
    extras_require={
        "tpu": ["jax[tpu]>=0.10.2,<0.13"],
        "cuda": ["jax[cuda13]>=0.10.2,<0.13"],  # That of PyTorch's default wheel, so that the two share one CUDA.
        "cuda12": ["jax[cuda12]>=0.10.2,<0.13"],
        "cuda13": ["jax[cuda13]>=0.10.2,<0.13"],
        "heic": ["pillow-heif>=1,<2"],
        "dicom": ["pydicom>=3,<4", "pylibjpeg>=2,<3", "pylibjpeg-libjpeg>=2.2,<3", "pylibjpeg-openjpeg>=2.3,<3"],
        "onnx": ["onnx>=1.17,<2", "onnxruntime>=1.21,<2"],
        "transformers": ["peft>=0.18,<1", "torch>=2.6,<3", "transformers>=5,<6"],
        "timm": ["timm>=1.0.15,<2", "torch>=2.6,<3"],
        "dev": ["build>=1,<2", "mypy>=2,<3", "pandas>=2.2,<4", "pytest>=9,<10", "pytest-xdist>=3,<4", "ruff>=0.17,<1"],
    },
)
