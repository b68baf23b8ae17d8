"""Embeds sentences with all-MiniLM-L6-v2, written as ordinary MindSpore Cells and compiled once for all lengths.

    pip install ".[examples]"
    python examples/embed.py "A cat sleeps." "The kitten is taking a nap." "Interest rates rose again."

The weights (91 MB) and the tokenizer are downloaded from Hugging Face once.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import cellc
from mindspore import Tensor, nn, ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # the model's own limit: it was not trained on more

# Parts of the Parameters' paths, and what the file of weights has in their place.
STORED_AS = {
    "words.embedding_table": "embeddings.word_embeddings.weight",
    "places.embedding_table": "embeddings.position_embeddings.weight",
    "segments.embedding_table": "embeddings.token_type_embeddings.weight",
    "norm.": "embeddings.LayerNorm.",
    "layers": "layer",
    "self_attn.in_proj_": "attention.self.{}.",
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "dense1": "intermediate.dense",
    "dense2": "output.dense",
    "norm2": "output.LayerNorm",
    "gamma": "weight",
    "beta": "bias",
}


class SentenceEncoder(nn.Cell):
    """BERT, then the mean over each sentence's tokens, scaled to length 1."""

    def __init__(self, config):
        super().__init__()
        width, heads, epsilon = config["hidden_size"], config["num_attention_heads"], config["layer_norm_eps"]
        self.words = nn.Embedding(config["vocab_size"], width)
        self.places = nn.Embedding(config["max_position_embeddings"], width)
        self.segments = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm((width,), epsilon=epsilon)
        options = {"activation": "gelu", "layer_norm_eps": epsilon, "batch_first": True}
        layer = nn.TransformerEncoderLayer(width, heads, config["intermediate_size"], **options)
        self.encoder = nn.TransformerEncoder(layer, config["num_hidden_layers"])

    def construct(self, tokens, mask):
        x = self.words(tokens) + self.places(ops.arange(tokens.shape[1])) + self.segments.embedding_table[0]
        x = self.encoder(self.norm(x), src_key_padding_mask=mask == 0)
        total = (x * mask[:, :, None]).sum(1)
        return total / total.square().sum(1, keepdims=True).sqrt()


def load_weights(net, weights):
    for path, parameter in net.parameters_and_names():
        for ours, theirs in STORED_AS.items():
            path = path.replace(ours, theirs)
        parts = ("query", "key", "value") if "{}" in path else ("",)
        parameter.set_data(Tensor(np.concatenate([weights[path.format(part)] for part in parts])))
    return net


def pretrained():
    """A function from a list of sentences to a row for each."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=MOST_TOKENS), Padding()  # to a batch's longest
    encode_batch = tokenizer.compile().encode_batch
    net = SentenceEncoder(json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes()))
    load_weights(net, load_file(hf_hub_download(MODEL, "model.safetensors")))
    program = cellc.compile(net, "i32[N,L]", "i32[N,L]")

    def embed(sentences):
        batch = encode_batch(sentences)
        return program(np.int32([each.ids for each in batch]), np.int32([each.attention_mask for each in batch]))

    return embed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("-o", "--output", metavar="FILE.npy", help="also save the embeddings")
    options = parser.parse_args()

    rows = pretrained()(options.sentences)
    if options.output:
        np.save(options.output, rows)
    print("Cosine similarities:")
    for sentence, similarities in zip(options.sentences, rows @ rows.T, strict=True):
        print(*(f"{each:5.2f}" for each in similarities), "", sentence[:70])


if __name__ == "__main__":
    main()
