"""One entrant of the race: `entrant.py ENTRANT PLACE FOLDER`. It answers each line of its input with one of JSON.

For a workload's name it reads the data from FOLDER, times a first call and saves the result there. For an empty line it
times more calls. PLACE is "cpu", "gpu", or "rehearsal": the GPU's steps, with cellc emulated and its peers on the CPU.
"""

import io
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import data
import numpy as np
import peers
import scripts

ENTRANT, PLACE, FOLDER = sys.argv[1:]
TURN = 0.12  # seconds
BURST = 20 if PLACE == "gpu" else 1  # calls that are queued before the clock waits for them


class Runner(NamedTuple):
    """`fetch` brings a result to NumPy, and `wait` only sees that it is complete. `settle` reads all other state."""

    call: Callable
    fetch: Callable = np.asarray
    wait: Callable | None = None
    flops: Callable | None = None
    settle: Callable | None = None


def first(out):
    return out[0] if isinstance(out, tuple) else out


def cell(name, inputs, weights):
    import cells

    from mindspore import Tensor, context

    context.set_context(mode=context.GRAPH_MODE, device_target="CPU" if PLACE == "cpu" else "GPU")
    net, args = getattr(cells, name.removesuffix("_step").capitalize())(weights), [Tensor(x) for x in inputs]
    net = cells.training_step(net).set_train() if name in data.TRAINING else net.set_train(False)
    runner = Runner(lambda: net(*args), Tensor.asnumpy, None if PLACE == "cpu" else device_copy(1).wait)
    return runner._replace(flops=lambda: flops(net, args)) if (ENTRANT, PLACE) == ("cellc", "cpu") else runner


def mindspore_script(name, inputs):
    import mindspore_scripts

    from mindspore import Tensor

    function, state = mindspore_scripts.build(scripts.ROWS[name], compiled=name not in scripts.EAGER)
    args = [Tensor(x) for x in inputs]
    return Runner(lambda: function(*args), Tensor.asnumpy, settle=lambda: [each.asnumpy() for each in state])


def torch_script(name, inputs):
    import torch
    import torch._inductor.config
    import torch_scripts

    torch._dynamo.reset()
    torch._inductor.config.freezing = False
    wrap = partial(torch.compile, dynamic=False) if ENTRANT == "inductor" else lambda function: function
    function, args = torch_scripts.build(scripts.ROWS[name], wrap), [torch.from_numpy(x) for x in inputs]
    return Runner(lambda: function(*args), torch.Tensor.numpy, settle=lambda: None)


def flops(net, args):
    import cellc

    return sum(kernel.flops for kernel in cellc.compile(net, *args).kernels)


def device_copy(size):
    """The driver's own copy, which reads and writes `size` bytes in all."""
    from cellc.backends.cuda.runtime.device import gpu

    return Runner(gpu(0).empty((size // 2,), np.dtype("u1")).copy, wait=lambda _: gpu(0).synchronize())


def torch_eager(name, inputs, weights, wrap=lambda net: net):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if PLACE == "gpu" else "cpu"
    net, args = wrap(peers.torch_module(name, weights).to(device)), [torch.from_numpy(x).to(device) for x in inputs]
    call = torch_step(net, args, wrap) if name in data.TRAINING else lambda: net(*args)
    if PLACE == "gpu":
        return Runner(call, lambda y: y.cpu().numpy(), lambda _: torch.cuda.synchronize())
    return Runner(call, torch.Tensor.numpy)


def torch_step(net, args, wrap):
    import torch

    optimizer = torch.optim.SGD(net.parameters(), data.RATE, data.MOMENTUM)
    update = wrap(lambda: optimizer.step())

    def call():
        optimizer.zero_grad()
        (loss := net(*args)).backward()
        update()
        return loss.detach()

    return call


def inductor(name, inputs, weights):
    import torch
    import torch._inductor.config

    torch._dynamo.reset()
    torch._inductor.config.freezing = name not in data.TRAINING
    return torch_eager(name, inputs, weights, lambda net: torch.compile(net, dynamic=False))


def onnx_bytes(name, inputs, weights):
    import torch

    if name == "scatter":
        raise NotImplementedError("the exporter drops duplicate indices")
    if name in data.TRAINING:
        raise NotImplementedError("it does not train")
    file = io.BytesIO()
    torch.onnx.export(peers.torch_module(name, weights), tuple(map(torch.from_numpy, inputs)), file, dynamo=False)
    return file.getvalue()


def ort(name, inputs, weights):
    import onnxruntime

    session = onnxruntime.InferenceSession(onnx_bytes(name, inputs, weights))
    feed = {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=False)}
    return Runner(lambda: session.run(None, feed)[0])


def openvino(name, inputs, weights):
    sys.modules["openvino_telemetry"] = None  # keeps OpenVINO from reporting usage over the network
    from openvino import Core

    core = Core()
    model = core.read_model(onnx_bytes(name, inputs, weights))
    request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return Runner(lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0])


def xla(name, inputs, weights):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", "cuda" if PLACE == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32

    def layernorm(x, g, b):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * g + b

    def batchnorm(x, g, b, m, v):
        return (x - m[:, None, None]) * (g * jax.lax.rsqrt(v + 1e-5))[:, None, None] + b[:, None, None]

    def attend_causally(*qkv):
        return jax.nn.dot_product_attention(*(each.swapaxes(1, 2) for each in qkv), is_causal=True).swapaxes(1, 2)

    def sort_descending(x):
        values, order = jax.lax.sort_key_val(-x, jax.lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1))
        return -values, order

    def lstm_layer(x, for_input, for_hidden, *biases):
        def step(state, given):
            i, f, g, o = jnp.split(given + state[0] @ for_hidden.T, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (h := jax.nn.sigmoid(o) * jnp.tanh(c), c), h

        start = jnp.zeros((x.shape[1], for_hidden.shape[1]))
        return jax.lax.scan(step, (start, start), x @ for_input.T + sum(biases))[1]

    def lstm(w, x):
        return lstm(w[4:], lstm_layer(x, *w[:4])) if w else x

    fn = jax.jit(
        peers.build(
            SimpleNamespace(
                tanh=jnp.tanh,
                sqrt=jnp.sqrt,
                relu=jax.nn.relu,
                permute=jnp.transpose,
                where=jnp.where,
                power=jnp.power,
                minimum=jnp.minimum,
                maximum=jnp.maximum,
                tile=jnp.tile,
                softmax=jax.nn.softmax,
                gelu=jax.nn.gelu,
                layernorm=layernorm,
                batchnorm=batchnorm,
                scatter=lambda i, x, n: jnp.zeros((n, x.shape[1])).at[i[:, 0]].add(x),
                halve=lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"),
                cross_entropy=lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean(),
                conv=lambda x, w, s, p: jax.lax.conv_general_dilated(
                    x, w, (s, s), [(p, p)] * 2, feature_group_count=x.shape[1] // w.shape[1]
                ),
                relu6=jax.nn.relu6,
                exact_gelu=lambda x: jax.nn.gelu(x, approximate=False),
                concat=jnp.concatenate,
                attend_causally=attend_causally,
                double_size=lambda x, w: jax.lax.conv_transpose(
                    x, w, (2, 2), "VALID", dimension_numbers=("NCHW", "OIHW", "NCHW"), transpose_kernel=True
                ),
                sort_descending=sort_descending,
                lstm=lstm,
                embed=lambda tokens, table: table[tokens],
                maxpool=lambda x: jax.lax.reduce_window(
                    x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]
                ),
            )
        )[name]
    )
    w, args = [jnp.asarray(x) for x in weights], [jnp.asarray(x) for x in inputs]
    call = xla_step(fn, w, args) if name in data.TRAINING else lambda: fn(w, *args)
    return Runner(call, wait=None if PLACE == "cpu" else jax.block_until_ready)


def xla_step(loss_of, weights, args):
    import jax

    def step(weights, moments, *args):
        loss, gradients = jax.value_and_grad(loss_of)(weights, *args)
        moments = [data.MOMENTUM * moment + gradient for moment, gradient in zip(moments, gradients, strict=True)]
        return loss, [weight - data.RATE * moment for weight, moment in zip(weights, moments, strict=True)], moments

    compiled, state = jax.jit(step, donate_argnums=(0, 1)), [weights, [weight * 0 for weight in weights]]

    def call():
        loss, *state[:] = compiled(*state, *args)
        return loss

    return call


def warm_up(runner):
    """Eager mode compiles what it has seen recur."""
    calls, start = 0, time.perf_counter()
    while calls < 12 or (calls < 100 and time.perf_counter() < start + 3):
        runner.fetch(runner.call())
        calls += 1


def script_time(runner):
    """The clock runs from one settled state to the next, so that a library which queues its work has done it all."""
    runner.fetch(runner.call())
    runner.settle()
    calls, start = 0, time.perf_counter()
    while calls < 2 or time.perf_counter() < start + TURN:
        runner.fetch(runner.call())
        calls += 1
    runner.settle()
    return (time.perf_counter() - start) / calls


def steady_time(runner):
    if runner.settle:
        return script_time(runner)
    call, finish = runner.call, runner.wait or runner.fetch
    times, deadline = [], time.perf_counter() + TURN
    while len(times) < (1 if PLACE == "rehearsal" else 2) or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(BURST - 1):
            call()
        finish(first(call()))
        times.append((time.perf_counter() - start) / BURST)
    return float(np.median(times[len(times) // 2 :]))


def read(path):
    arrays = np.load(path)
    return ([arrays[key] for key in arrays if key.startswith(kind)] for kind in ("input", "weight"))


def begin(name):
    """The Runner, and what is known after its first call."""
    others = {"torch": torch_eager, "inductor": inductor, "ort": ort, "openvino": openvino, "xla": xla}
    inputs, weights = read(f"{FOLDER}/{name}.npz")
    if name in scripts.ROWS:
        runner = (torch_script if ENTRANT in others else mindspore_script)(name, inputs)
    else:
        runner = others.get(ENTRANT, cell)(name, inputs, weights)
    start = time.perf_counter()
    (runner.wait or runner.fetch)(first(out := runner.call()))
    row = {"first": time.perf_counter() - start}
    if name in data.TRAINING or name in scripts.ROWS:
        for _ in range(3):  # a later loss shows that the steps were right
            (runner.wait or runner.fetch)(first(out := runner.call()))
    np.save(f"{FOLDER}/{ENTRANT}.{name}.npy", runner.fetch(first(out)))
    if runner.settle:
        warm_up(runner)
    row["bytes"] = sum(each.nbytes for each in (*inputs, *weights, *(out if isinstance(out, tuple) else [out])))
    if ENTRANT == "cellc" and PLACE != "cpu" and name in data.KERNELS:
        row["copy"] = steady_time(device_copy(row["bytes"]))
    return runner, row | ({"flops": runner.flops()} if runner.flops else {})


def main():
    runner = None
    for line in sys.stdin:
        try:
            runner, row = begin(line.strip()) if line.strip() else (runner, {"steady": steady_time(runner)})
        except Exception as error:
            row = {"error": f"{type(error).__name__}: {error}"[:200]}
        print("\nROW", json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
