"""Stores SigLIP's embeddings of the vocabulary in the package. Run it after a change to `vocabulary.toml`."""

import numpy as np

from vitspur.annotators import words
from vitspur.progress import silent

scorer = words.WordScorer("", [], silent)
texts = sorted({prompt for question in words.VOCABULARY for prompt in scorer.prompts(question)})
embeddings = np.concatenate(list(scorer.embed(texts))).astype(np.float16)
np.savez_compressed(str(words.EMBEDDED), digest=scorer.digest, texts=texts, embeddings=embeddings)
