"""A pretrained sentence encoder in ONNX form, as in Sentence-BERT (Reimers and Gurevych 2019)."""

import hashlib
from functools import lru_cache
from importlib.util import find_spec

import numpy as np
from upath import UPath

from afra.schemas.errors import InputError

MAX_TOKENS = 128
BATCH = 32
_PACKAGES = ("onnxruntime", "tokenizers", "huggingface_hub")


def require_extra() -> None:
    if not all(map(find_spec, _PACKAGES)):
        raise InputError("an entity's `encoder` needs AFRA's extra for text: pip install \".[text]\"")


class SentenceEncoder:
    """`name` is a model on the Hugging Face hub, or a folder, with tokenizer.json and [onnx/]model.onnx."""

    def __init__(self, name: str) -> None:
        require_extra()
        import onnxruntime
        from tokenizers import Tokenizer

        model, vocabulary = _read(name, "onnx/model.onnx", "model.onnx"), _read(name, "tokenizer.json")
        self.digest = hashlib.sha256(model + vocabulary).digest()
        try:
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_buffer(vocabulary)
        except Exception as error:  # neither library has a type of its own for this
            raise InputError(f"the encoder {name} cannot be loaded: {error}") from None
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.enable_padding()

    def encode(self, texts: list[str]) -> np.ndarray:
        """[texts, dimensions] float32: the mean of each text's token vectors, at unit length."""
        by_length = np.argsort([len(text) for text in texts], kind="stable")  # so that a batch has little padding
        batches = np.split(by_length, range(BATCH, len(texts), BATCH))
        vectors = np.concatenate([self._pooled([texts[at] for at in batch]) for batch in batches])
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[np.argsort(by_length)].astype(np.float32)

    def _pooled(self, texts: list[str]) -> np.ndarray:
        encoded = self._tokenizer.encode_batch(texts)
        ids, mask = (np.array([getattr(one, key) for one in encoded], np.int64) for key in ("ids", "attention_mask"))
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {one.name: inputs[one.name] for one in self._session.get_inputs()})[0]
        return (tokens * mask[:, :, None]).sum(axis=1) if tokens.ndim == 3 else tokens  # some pool by themselves


@lru_cache(maxsize=1)
def load_encoder(name: str) -> SentenceEncoder:
    return SentenceEncoder(name)


def _read(name: str, *files: str) -> bytes:
    """The first of `files` that the model has."""
    from huggingface_hub import hf_hub_download

    folder, cause = UPath(name), None
    for file in files:
        try:
            in_folder = folder.protocol or folder.is_absolute()
            return (folder / file if in_folder else UPath(hf_hub_download(name, file))).read_bytes()
        except (OSError, ValueError) as error:
            cause = cause or str(error).partition("\n")[0]
    raise InputError(f"the encoder {name} has no {' or '.join(files)}, or cannot be reached: {cause}")
