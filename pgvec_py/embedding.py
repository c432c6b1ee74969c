"""Sentence embeddings from an ONNX model, for the demo, `pgvec load` and the benchmarks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH = 32


class Embedder:
    """Mean-pooled unit vectors from `model`: a Hugging Face name, or a folder laid out like one."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self.model = str(Path(model).resolve()) if Path(model).is_dir() else model

        def file(name: str) -> str:
            return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

        tokenizer = Tokenizer.from_file(file("tokenizer.json"))
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        tokenizer.padding = Padding()
        self._tokenizer = tokenizer.compile()
        self._session = onnxruntime.InferenceSession(file("onnx/model_quantized.onnx"))

    def __call__(
        self, texts: Sequence[str], advance: Callable[[int], object] = lambda count: None
    ) -> NDArray[np.float32]:
        """One row for each text. `advance` is told the size of each finished batch."""
        # Batches of like length waste little work on padding.
        order = np.argsort([len(text) for text in texts], kind="stable")
        parts = []
        for start in range(0, len(texts), BATCH):
            parts.append(self._batch([texts[i] for i in order[start : start + BATCH]]))
            advance(len(parts[-1]))
        return np.concatenate(parts)[np.argsort(order)]

    def _batch(self, texts: list[str]) -> NDArray[np.float32]:
        encoded = self._tokenizer.encode_batch(texts)
        mask = np.array([e.attention_mask for e in encoded])
        known = {
            "input_ids": np.array([e.ids for e in encoded]),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
        inputs = {i.name: known[i.name].astype(np.int64) for i in self._session.get_inputs()}
        pooled = (self._session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        return (pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).astype(np.float32)
