"""examples/llama.py and generate.py, with a tiny random model, against NumPy."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, assert_same

import cellc
import mindspore as ms

HEADS, KV_HEADS, HEAD_WIDTH, HIDDEN, VOCABULARY, LAYERS = 4, 2, 8, 48, 50, 2
WIDTH = HEADS * HEAD_WIDTH
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "tie_word_embeddings": True,
}
LAYER_SHAPES = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KV_HEADS * HEAD_WIDTH, WIDTH),
    "self_attn.v_proj": (KV_HEADS * HEAD_WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (HIDDEN, WIDTH),
    "mlp.up_proj": (HIDDEN, WIDTH),
    "mlp.down_proj": (WIDTH, HIDDEN),
}
SHAPES = {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)} | {
    f"layers.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in LAYER_SHAPES.items()
}
RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.normal(len(shape) == 1, 0.25, shape).astype(np.float32) for name, shape in SHAPES.items()}
TOKENS = RANDOM.integers(0, VOCABULARY, 24).tolist()
ENDS = [17, 18, 19, 23, 24]  # of the runs of tokens that are read in one call


def expected_logits(tokens):
    """After each token, in float64. A head's two halves are the real and imaginary parts that positions rotate."""
    count, half = len(tokens), HEAD_WIDTH // 2
    turns = np.exp(1j * np.outer(np.arange(count), CONFIG["rope_theta"] ** (-np.arange(half) / half)))

    def normed(x, weight):
        return weight * x / np.sqrt(np.mean(x**2, -1, keepdims=True) + CONFIG["rms_norm_eps"])

    def heads(x):
        x = x.reshape(count, -1, HEAD_WIDTH).swapaxes(0, 1)
        return x.repeat(HEADS // len(x), 0)

    x = WEIGHTS["embed_tokens"][tokens].astype(float)
    for layer in range(LAYERS):
        norm, *qkv, o, second_norm, gate, up, down = (WEIGHTS[f"layers.{layer}.{name}"].T for name in LAYER_SHAPES)
        q, k, v = (heads(normed(x, norm) @ each) for each in qkv)
        q, k = ((each[..., :half] + 1j * each[..., half:]) * turns for each in (q, k))
        powers = np.tril(np.exp((q @ k.conj().swapaxes(1, 2)).real / HEAD_WIDTH**0.5))
        x = x + (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, WIDTH) @ o
        gated, raised = (normed(x, second_norm) @ each for each in (gate, up))
        x = x + (gated / (1 + np.exp(-gated)) * raised) @ down
    return normed(x, WEIGHTS["norm"]) @ WEIGHTS["embed_tokens"].T


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "config.json").write_text(json.dumps(CONFIG), encoding="utf-8")
    stored = {f"model.{name}.weight": ms.Tensor(each) for name, each in WEIGHTS.items()}
    ms.save_checkpoint(stored, str(folder / "model.safetensors"), format="safetensors")
    return folder


@pytest.fixture(scope="module")
def generate():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "generate.py")))


@pytest.fixture(scope="module")
def saved(folder, generate):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        generate.compile_model(folder, capacity=64).save(folder / "chat.cellc")
    return folder / "chat.cellc"


def attention_kernels(program):
    return sum(kernel.name.endswith("attention") for kernel in program.kernels)


def test_a_preallocated_cache(saved):
    model, expected = cellc.load(saved), expected_logits(TOKENS)
    for start, end in zip([0, *ENDS], ENDS, strict=False):
        logits = model["decode" if end == start + 1 else "prefill"]([TOKENS[start:end]], start)
        assert_same(logits[0].astype(float), expected[end - 1], 1e-4, 1e-4)


def test_a_concatenated_cache(folder):
    net = runpy.run_path(str(ROOT / "examples" / "llama.py"))["pretrained"](folder)
    program = cellc.compile(net.extend, "i32[1,L]", [[f"f32[1,{KV_HEADS},P,{HEAD_WIDTH}]"] * 2] * LAYERS)
    assert attention_kernels(program) == LAYERS
    past, expected = [[np.zeros((1, KV_HEADS, 0, HEAD_WIDTH), np.float32)] * 2] * LAYERS, expected_logits(TOKENS)
    for start, end in zip([0, *ENDS], ENDS, strict=False):
        logits, past = program([TOKENS[start:end]], past)
        assert_same(logits[0].astype(float), expected[end - 1], 1e-4, 1e-4)


class Tokenizer:
    """A token for each word, so that a prompt is short. A reply's text is its tokens' numbers."""

    def __init__(self, end_of_turn):
        self.end_of_turn, self.texts = end_of_turn, []

    def token_to_id(self, token):
        return self.end_of_turn

    def encode(self, text):
        self.texts.append(text)
        return SimpleNamespace(ids=[sum(word.encode()) % VOCABULARY for word in text.split()])

    def decode_stream(self):
        return SimpleNamespace(step=str)


def test_a_conversation_goes_on_from_its_earlier_turns(saved, generate):
    tokenizer, history = Tokenizer(end_of_turn=None), []
    conversation = generate.Conversation(cellc.load(saved), tokenizer, 0, None)
    for question in ("Why is that?", "And then?"):
        reply = list(map(int, conversation.reply(question, 4)))
        history += tokenizer.encode(tokenizer.texts[-1]).ids + reply
        assert reply == expected_logits(history)[-5:-1].argmax(-1).tolist()
    assert [generate.SYSTEM in text for text in tokenizer.texts[::2]] == [True, False]


def test_a_reply_stops_at_the_end_of_its_turn(saved, generate):
    def reply(end_of_turn):
        conversation = generate.Conversation(cellc.load(saved), Tokenizer(end_of_turn), 2.0, seed=1)
        return list(map(int, conversation.reply("Why?", 8)))

    whole = reply(None)
    assert reply(whole[-1]) == whole[: whole.index(whole[-1])]
