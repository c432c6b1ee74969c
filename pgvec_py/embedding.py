"""Computes sentence embeddings with an ONNX model, for the demo, `pgvec load` and the benchmarks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # the rest of a longer text is ignored: more would see more of it, and take longer


class Embedder:
    """Gives mean-pooled unit vectors from `model`: a Hugging Face name, or a folder laid out like one.

    A quantised model scales its activations over all that it is given at once, padding included. So that a vector
    depends on nothing but its text, each text runs alone, and the cores work on different texts.
    """

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self.model = str(Path(model).resolve()) if Path(model).is_dir() else model

        def file(name: str) -> str:
            return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)

        tokenizer = Tokenizer.from_file(file("tokenizer.json"))
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(file("onnx/model_quantized.onnx"), options)
        self._input_names = [node.name for node in self._session.get_inputs()]

    def __call__(
        self, texts: Sequence[str], advance: Callable[[int], object] = lambda count: None
    ) -> NDArray[np.float32]:
        """Returns one row for each text, and tells `advance` of each that is finished."""
        vectors = []
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for vector in pool.map(self._embed, texts):
                vectors.append(vector)
                advance(1)
        return np.array(vectors, np.float32)

    def _embed(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = self._session.run(None, {name: known[name] for name in self._input_names})
        pooled = outputs[0][0].sum(axis=0)
        unit: NDArray[np.float32] = pooled / np.linalg.norm(pooled)
        return unit
