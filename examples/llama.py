"""The Llama family of language models, as ordinary MindSpore Cells. The names are those of Hugging Face's weights."""

import json
from pathlib import Path

import numpy as np

import mindspore as ms
from mindspore import Parameter, Tensor, nn, ops


class RMSNorm(nn.Cell):
    def __init__(self, config):
        super().__init__()
        self.weight, self.epsilon = Parameter(ops.ones(config["hidden_size"])), config["rms_norm_eps"]

    def construct(self, x):
        return self.weight * (x * ops.rsqrt(x.square().mean(-1, keep_dims=True) + self.epsilon))


def linear(inputs, outputs):
    return nn.Dense(inputs, outputs, weight_init="zeros", has_bias=False)


def rotate(x, cos, sin):
    first, second = ops.chunk(x, 2, -1)
    return x * cos + ops.cat((-second, first), -1) * sin


def repeat_kv(x, times):
    batch, heads, length, width = x.shape
    return x[:, :, None].broadcast_to((batch, heads, times, length, width)).reshape(batch, heads * times, length, width)


class Attention(nn.Cell):
    """With a `capacity`, it keeps its keys and values in Parameters of that length. Without, the caller keeps them."""

    def __init__(self, config, capacity):
        super().__init__()
        width = config["hidden_size"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.head_width = width // self.heads
        self.q_proj, self.o_proj = linear(width, width), linear(width, width)
        self.k_proj, self.v_proj = (linear(width, self.kv_heads * self.head_width) for _ in "kv")
        if capacity:
            shape = (1, self.kv_heads, capacity, self.head_width)
            self.keys, self.values = (Parameter(ops.zeros(shape), requires_grad=False) for _ in "kv")

    def split_heads(self, x):
        return x.reshape(*x.shape[:2], x.shape[2] // self.head_width, self.head_width).swapaxes(1, 2)

    def construct(self, x, positions, cos, sin, past):
        q = rotate(self.split_heads(self.q_proj(x)), cos, sin)
        k = rotate(self.split_heads(self.k_proj(x)), cos, sin)
        v = self.split_heads(self.v_proj(x))
        if past is None:
            self.keys[:, :, positions] = k
            self.values[:, :, positions] = v
            k, v = self.keys, self.values
        else:
            k, v = ops.cat((past[0], k), 2), ops.cat((past[1], v), 2)
        group = self.heads // self.kv_heads
        scores = ops.matmul(q, repeat_kv(k, group).swapaxes(2, 3)) * self.head_width**-0.5
        is_later = ops.arange(k.shape[2]) > positions[:, None]
        weights = ops.softmax(scores.masked_fill(is_later, float("-inf")), -1)
        heads = ops.matmul(weights, repeat_kv(v, group))
        return self.o_proj(heads.swapaxes(1, 2).reshape(x.shape)), (k, v)


class MLP(nn.Cell):
    def __init__(self, config):
        super().__init__()
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = linear(width, hidden), linear(width, hidden)
        self.down_proj = linear(hidden, width)

    def construct(self, x):
        return self.down_proj(ops.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Cell):
    def __init__(self, config, capacity):
        super().__init__()
        self.input_layernorm, self.self_attn = RMSNorm(config), Attention(config, capacity)
        self.post_attention_layernorm, self.mlp = RMSNorm(config), MLP(config)

    def construct(self, x, positions, cos, sin, past):
        attended, present = self.self_attn(self.input_layernorm(x), positions, cos, sin, past)
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), present


class Llama(nn.Cell):
    """With a `capacity`, call it with some tokens and the position of the first. Without, call `extend`.

    Either gives the logits for the token that follows.
    """

    def __init__(self, config, capacity=0):
        super().__init__()
        width, vocabulary = config["hidden_size"], config["vocab_size"]
        self.embed_tokens = nn.Embedding(vocabulary, width, embedding_table="zeros")
        self.layers = nn.CellList([Block(config, capacity) for _ in range(config["num_hidden_layers"])])
        self.norm, self.lm_head = RMSNorm(config), linear(width, vocabulary)
        if config["tie_word_embeddings"]:
            self.lm_head.weight = self.embed_tokens.embedding_table
        steps = np.arange(0, 1, 2 * config["num_attention_heads"] / width)
        self.frequencies = Tensor(np.tile(config["rope_theta"] ** -steps, 2), ms.float32)

    def hidden_states(self, tokens, start, pasts):
        positions = start + ops.arange(tokens.shape[1])
        angles = positions[:, None].astype(ms.float32) * self.frequencies
        x, cos, sin, presents = self.embed_tokens(tokens), ops.cos(angles), ops.sin(angles), []
        for layer, past in zip(self.layers, pasts, strict=True):
            x, present = layer(x, positions, cos, sin, past)
            presents.append(present)
        return self.norm(x), tuple(presents)

    def construct(self, tokens, start):
        x, _ = self.hidden_states(tokens, start, [None] * len(self.layers))
        return self.lm_head(x[:, -1])

    def extend(self, tokens, past):
        """`past` has each layer's keys and values. They are returned too, with those of these tokens appended."""
        x, present = self.hidden_states(tokens, past[0][0].shape[2], past)
        return self.lm_head(x[:, -1]), present


def pretrained(folder, capacity=0):
    """From a folder with Hugging Face's config.json and model.safetensors."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    if config["model_type"] != "llama" or any(map(config.get, ("rope_scaling", "attention_bias", "mlp_bias"))):
        raise ValueError(f"{folder} is not a Llama without biases and RoPE scaling.")
    net, stored = Llama(config, capacity), ms.load_checkpoint(f"{folder}/model.safetensors", format="safetensors")
    for path, parameter in net.parameters_and_names():
        if parameter.requires_grad:
            name = path if path.startswith("lm_head") else f"model.{path}".replace("embedding_table", "weight")
            parameter.set_data(stored[name].astype(ms.float32))
    return net
