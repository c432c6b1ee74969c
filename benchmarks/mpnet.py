"""Embeds texts with all-mpnet-base-v2, from its weights alone, so that the benchmarks need no PyTorch.

The network is written out as an ONNX graph whose large products are in bytes, for speed. Each
token's activations have their own scale, so a vector does not depend on the other texts of its batch.
"""

from itertools import groupby
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from benchmarks.corpora import Matrix, unit

MODEL = "sentence-transformers/all-mpnet-base-v2"
LAYERS, HEADS, DIMS = 12, 12, 768
FIRST_POSITION = 2
BATCH_TOKENS = 256  # the activations of a batch stay in the processor's cache


class _Network:
    """Writes the encoder as a graph from `tokens` (texts x length x DIMS) and `offsets`, the bias of attention."""

    def __init__(self, weights: dict[str, Matrix]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def session(self) -> onnxruntime.InferenceSession:
        state = self._normalise("tokens", "embeddings")
        for layer in range(LAYERS):
            state = self._layer(state, f"encoder.layer.{layer}")
        *inputs, output = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("tokens", "offsets", state)
        )
        graph = helper.make_graph(self.nodes, "mpnet", inputs, [output], self.constants)
        sets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model = helper.make_model(graph, opset_imports=sets, ir_version=8)
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    def _apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result. An input is such a name, or a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        result = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _normalise(self, state: str, name: str) -> str:
        terms = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return self._apply("LayerNormalization", state, *terms, epsilon=1e-5)

    def _dense(self, state: str, *names: str) -> list[str]:
        """Applies each of these linear layers to the state."""
        peak = self._apply("ReduceMax", self._apply("Abs", state), axes=[-1])
        step, middle = np.float32(1 / 127), np.uint8(128)
        coded = self._apply("QuantizeLinear", self._apply("Div", state, peak), step, middle)
        results = []
        for name in names:
            matrix = self.weights[f"{name}.weight"].T
            steps = np.abs(matrix).max(0) / 127
            codes = np.rint(matrix / steps).astype(np.int8)
            product = self._apply("MatMulIntegerToFloat", coded, codes, step, steps, middle, domain="com.microsoft")
            results.append(self._apply("Add", self._apply("Mul", product, peak), self.weights[f"{name}.bias"]))
        return results

    def _layer(self, state: str, name: str) -> str:
        heads = self._dense(state, *(f"{name}.attention.attn.{part}" for part in "qkv"))
        mixed = self._apply("MultiHeadAttention", *heads, "", "", "offsets", num_heads=HEADS, domain="com.microsoft")
        (attended,) = self._dense(mixed, f"{name}.attention.attn.o")
        state = self._normalise(self._apply("Add", attended, state), f"{name}.attention")
        (wide,) = self._dense(state, f"{name}.intermediate.dense")
        (narrow,) = self._dense(self._apply("Gelu", wide, domain="com.microsoft"), f"{name}.output.dense")
        return self._normalise(self._apply("Add", narrow, state), f"{name}.output")


def _buckets(length: int) -> NDArray[np.int64]:
    """The class of each pair of positions: by direction, by distance up to eight, and then by its logarithm."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    apart = np.abs(ahead)
    far = 8 + (2 * np.log2(apart.clip(8) / 8)).astype(np.int64)
    return 16 * (ahead > 0) + np.where(apart < 8, apart, far.clip(max=15))


def embed(texts: list[str]) -> Matrix:
    """Mean-pooled unit vectors. Texts of one length run together, so none is padded."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    ids = [encode(text).ids for text in texts]
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    session = _Network(weights).session()
    pooled = np.empty((len(texts), DIMS))
    for length, group in groupby(sorted(range(len(ids)), key=lambda i: len(ids[i])), lambda i: len(ids[i])):
        rows = list(group)
        positions = weights["embeddings.position_embeddings.weight"][FIRST_POSITION:][:length]
        offsets = weights["encoder.relative_attention_bias.weight"][_buckets(length)].transpose(2, 0, 1)[None].copy()
        for batch in np.array_split(rows, min(len(rows), 1 + len(rows) * length // BATCH_TOKENS)):
            tokens = weights["embeddings.word_embeddings.weight"][[ids[i] for i in batch]] + positions
            pooled[batch] = session.run(None, {"tokens": tokens, "offsets": offsets})[0].sum(1)
    return unit(pooled)
