"""Races cellc against llama.cpp on a language model: a prompt, and then one token at a time.

Both read the same text, so they do the same work, and each token's logits come back to Python. They take turns, and
a figure is the median. llama.cpp's is the better of its two ways to compute attention. The KL divergence is that of
the next token's distribution from cellc's in float32, as a mean over the tokens after the prompt.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import gguf_files
import llama_cpp
import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import cellc

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import llama
from generate import compile_model

# Each row has cellc's `weights` and llama.cpp's kind of file.
ROWS = {
    "f32": (None, "F32"),
    "concat": (None, "F32"),
    "bf16": ("bf16", "BF16"),
    "int8": ("int8", "Q8_0"),
    "int4": ("int4", "Q4_0"),
}
TEXT = " ".join(topics["objects"].split() + topics["execmodel"].split())  # prose from Python's own help


def cellc_with_cache(folder, weights, capacity, path):
    """Like each entrant, a function from some tokens and the position of the first to the next token's logits."""
    if not path.exists():
        compile_model(folder, weights, capacity).save(path)
    model = cellc.load(path)
    return lambda tokens, start: model["decode" if len(tokens) == 1 else "prefill"]([tokens], start)[0]


def cellc_with_past(folder, path):
    """The caller keeps the keys and values, and each call returns them concatenated with the new ones."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    heads, width = config["num_key_value_heads"], config["hidden_size"] // config["num_attention_heads"]
    layers = config["num_hidden_layers"]
    if not path.exists():
        extend, types = llama.pretrained(folder).extend, ((f"f32[1,{heads},P,{width}]",) * 2,) * layers
        prefill, decode = (cellc.compile(extend, tokens, types) for tokens in ("i32[1,L]", "i32[1,1]"))
        cellc.Bundle(prefill=prefill, decode=decode).save(path)
    model = cellc.load(path)
    past = empty = ((np.zeros((1, heads, 0, width), np.float32),) * 2,) * layers

    def step(tokens, start):
        nonlocal past
        logits, past = model["decode" if len(tokens) == 1 else "prefill"]([tokens], past if start else empty)
        return logits[0]

    return step


def llama_cpp_with(path, capacity, flash_attn):
    threads = int(os.environ.get("CELLC_THREADS") or len(os.sched_getaffinity(0)))
    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attn, "verbose": False}
    model = llama_cpp.Llama(str(path), n_ctx=capacity, **options)

    def step(tokens, start):
        model.n_tokens = start  # it forgets what follows
        model.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))

    return step


def gguf_file(folder, kind, scratch):
    source, path = scratch / "F32.gguf", scratch / f"{kind}.gguf"
    if not source.exists():
        gguf_files.write_float32(folder, source)
    if not path.exists():
        gguf_files.quantize(source, path, kind)
    return path


def log_probabilities(step, tokens, prompt):
    later = ((tokens[start : start + 1], start) for start in range(prompt, len(tokens)))
    logits = np.array([step(*each).astype(np.float64) for each in [(tokens[:prompt], 0), *later]])
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def speeds(step, tokens, prompt):
    """Tokens a second, in the prompt and after it."""
    time.sleep(0.1)  # the threads of the entrant before may still spin
    began = time.perf_counter()
    step(tokens[:prompt], 0)
    between = time.perf_counter()
    for start in range(prompt, len(tokens)):
        step(tokens[start : start + 1], start)
    return prompt / (between - began), (len(tokens) - prompt) / (time.perf_counter() - between)


def race(entrants, tokens, options):
    timed = tokens[: options.prompt + options.tokens]
    rounds = [[speeds(step, timed, options.prompt) for step in entrants] for _ in range(options.rounds + 1)]
    ours, *theirs = ([median(each) for each in zip(*turns, strict=True)] for turns in zip(*rounds[1:], strict=True))
    return ours, np.max(theirs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=48, help="that are timed after the prompt")
    parser.add_argument("--checked", type=int, default=256, help="tokens after the prompt, for the KL divergence")
    parser.add_argument("--capacity", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", metavar="FOLDER", help="keep the models' files there, and use those that it has")
    options = parser.parse_args()

    folder = snapshot_download(options.model, allow_patterns=["*.json", "model.safetensors"])
    tokens = list(Tokenizer.from_file(f"{folder}/tokenizer.json").compile().encode(TEXT).ids)
    checked = tokens[: options.prompt + options.checked]
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        exact = cellc_with_cache(folder, None, options.capacity, scratch / "f32.cellc")
        expected = log_probabilities(exact, checked, options.prompt)
        print(f"{'':8}{'Prefill, tokens/s':^27}{'Generation, tokens/s':^27}{'File, MB':^27}{'KL divergence':^20}")
        print(f"{'':8}" + f"{'cellc':>8}{'llama.cpp':>11}{'ratio':>8}" * 3 + f"{'cellc':>9}{'llama.cpp':>11}")
        for row in options.rows or ROWS:
            weights, kind = ROWS[row]
            paths = scratch / f"{row}.cellc", gguf_file(folder, kind, scratch)
            if row == "concat":
                ours = cellc_with_past(folder, paths[0])
            else:
                ours = cellc_with_cache(folder, weights, options.capacity, paths[0])
            theirs = [llama_cpp_with(paths[1], options.capacity, flash_attn) for flash_attn in (True, False)]
            pairs = [*zip(*race([ours, *theirs], tokens, options), strict=True)]
            pairs.append([path.stat().st_size / 1e6 for path in paths])
            found = (log_probabilities(step, checked, options.prompt) for step in (ours, theirs[0]))
            kl = [(np.exp(expected) * (expected - each)).sum(1).mean() for each in found]
            cells = "".join(f"{a:8.1f}{b:11.1f}{a / b:8.2f}" for a, b in pairs)
            print(f"{row:8}{cells}{kl[0]:9.5f}{kl[1]:11.5f}", flush=True)


if __name__ == "__main__":
    main()
