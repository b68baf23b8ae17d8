"""Chats with SmolLM2-135M-Instruct, which llama.py has as ordinary MindSpore Cells.

    pip install ".[examples]"
    python examples/generate.py                                  # a conversation; an empty line ends it
    python examples/generate.py --weights int8 "Why is the sky blue?"

The weights (269 MB) and the tokenizer are downloaded from Hugging Face once. With `--file chat.cellc`, the compiled
model is saved, and later runs start from it.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import cellc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPACITY = 2048  # tokens in a conversation
SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"


def compile_model(folder, weights=None, capacity=CAPACITY):
    """Two entry points, for a prompt and for one token, which share the weights and the cache."""
    import llama

    net = llama.pretrained(folder, capacity)
    prefill, decode = (cellc.compile(net, tokens, "i32[]", weights=weights) for tokens in ("i32[1,L]", "i32[1,1]"))
    return cellc.Bundle(prefill=prefill, decode=decode)


class Conversation:
    def __init__(self, model, tokenizer, temperature, seed):
        self.model, self.tokenizer, self.temperature = model, tokenizer, temperature
        self.random, self.length = np.random.default_rng(seed), 0
        self.end_of_turn = tokenizer.token_to_id("<|im_end|>")

    def reply(self, question, most_tokens):
        """Yields the text of each token as it comes."""
        before = "<|im_end|>\n" if self.length else SYSTEM
        tokens = [
            *self.tokenizer.encode(f"{before}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
        ]
        if self.length + len(tokens) + most_tokens > CAPACITY:
            raise SystemExit(f"With a reply of {most_tokens} tokens, the conversation would pass its {CAPACITY}.")
        logits, text = self._read("prefill", tokens), self.tokenizer.decode_stream()
        for _ in range(most_tokens):
            if (token := self._choose(logits)) == self.end_of_turn:
                return
            yield text.step(token) or ""  # a character may take several tokens
            logits = self._read("decode", [token])

    def _read(self, entry, tokens):
        (logits,) = self.model[entry]([tokens], self.length)
        self.length += len(tokens)
        return logits

    def _choose(self, logits):
        """The largest logit after Gumbel noise is a draw from their softmax."""
        noise = self.temperature * self.random.gumbel(size=logits.shape) if self.temperature else 0
        return int(np.argmax(logits + noise))


def typed_questions():
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline().strip()):
            return
        yield line


def main():
    from huggingface_hub import hf_hub_download, snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--weights", choices=["bf16", "f16", "int8", "int4"], help="by default, float32")
    parser.add_argument("--file", type=Path, metavar="FILE.cellc", help="load the model from there, or save it there")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one reply")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()

    if options.file and options.file.exists():
        if options.weights:
            parser.error(f"{options.file} has its weights already. Leave out --weights, or name a new file.")
        model = cellc.load(options.file)
    else:
        model = compile_model(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]), options.weights)
        if options.file:
            model.save(options.file)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    conversation = Conversation(model, tokenizer, options.temperature, options.seed)
    for question in options.questions or typed_questions():
        times = []
        for text in conversation.reply(question, options.tokens):
            print(text, end="", flush=True)
            times.append(time.perf_counter())
        print(flush=True)
        if len(times) > 1:
            print(f"[{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second]", file=sys.stderr)


if __name__ == "__main__":
    main()
