"""Time one entrant: `entrant.py ENTRANT OUT_DIR WORKLOAD...` prints a JSON line a workload and saves its result."""

import io
import json
import sys
import time
from types import SimpleNamespace

import data
import numpy as np
import peers


def cell(name, inputs, weights):
    import cells

    from mindspore import Tensor, context

    context.set_context(mode=context.GRAPH_MODE, device_target="CPU")
    net, args = getattr(cells, name.capitalize())(weights), [Tensor(x) for x in inputs]
    net.set_train(False)

    def call():
        out = net(*args)
        return (out[0] if isinstance(out, tuple) else out).asnumpy()

    return call


def torch_module(name, weights):
    import torch
    import torch.nn.functional as F

    fn = peers.build(
        SimpleNamespace(
            tanh=torch.tanh,
            sqrt=torch.sqrt,
            relu=torch.relu,
            permute=torch.permute,
            where=torch.where,
            power=torch.pow,
            minimum=torch.minimum,
            maximum=torch.maximum,
            tile=torch.tile,
            softmax=lambda x: torch.softmax(x, -1),
            gelu=lambda x: F.gelu(x, approximate="tanh"),
            layernorm=lambda x, g, b: F.layer_norm(x, g.shape, g, b),
            scatter=lambda i, x, n: torch.zeros(n, x.shape[1]).index_add(0, i[:, 0].long(), x),
            conv=lambda x, w, s, p: F.conv2d(x, w, None, s, p),
            maxpool=lambda x: F.max_pool2d(x, 3, 2, 1),
            batchnorm=lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b),
        )
    )[name]

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.ParameterList([torch.nn.Parameter(torch.from_numpy(w), False) for w in weights])

        def forward(self, *x):
            return fn(list(self.w), *x)

    torch.set_grad_enabled(False)
    return Net().eval()


def torch_eager(name, inputs, weights, wrap=lambda net: net):
    import torch

    net, args = wrap(torch_module(name, weights)), [torch.from_numpy(x) for x in inputs]

    def call():
        out = net(*args)
        return (out[0] if isinstance(out, tuple) else out).numpy()

    return call


def inductor(name, inputs, weights):
    import torch
    import torch._inductor.config

    torch._dynamo.reset()
    torch._inductor.config.freezing = True
    return torch_eager(name, inputs, weights, lambda net: torch.compile(net, dynamic=False))


def onnx_bytes(name, inputs, weights):
    import torch

    if name == "scatter":
        raise NotImplementedError("the exporter drops duplicate indices")
    file = io.BytesIO()
    torch.onnx.export(torch_module(name, weights), tuple(map(torch.from_numpy, inputs)), file, dynamo=False)
    return file.getvalue()


def ort(name, inputs, weights):
    import onnxruntime

    session = onnxruntime.InferenceSession(onnx_bytes(name, inputs, weights))
    feed = {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=False)}
    return lambda: session.run(None, feed)[0]


def openvino(name, inputs, weights):
    sys.modules["openvino_telemetry"] = None  # keeps OpenVINO from reporting usage over the network
    from openvino import Core

    core = Core()
    model = core.read_model(onnx_bytes(name, inputs, weights))
    request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def xla(name, inputs, weights):
    import jax
    import jax.numpy as jnp

    def layernorm(x, g, b):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * g + b

    def batchnorm(x, g, b, m, v):
        return (x - m[:, None, None]) * (g * jax.lax.rsqrt(v + 1e-5))[:, None, None] + b[:, None, None]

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
                conv=lambda x, w, s, p: jax.lax.conv(x, w, (s, s), [(p, p)] * 2),
                maxpool=lambda x: jax.lax.reduce_window(
                    x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]
                ),
            )
        )[name]
    )
    w, args = [jnp.asarray(x) for x in weights], [jnp.asarray(x) for x in inputs]

    def call():
        out = fn(w, *args)
        return np.asarray(out[0] if isinstance(out, tuple) else out)

    return call


def main(entrant, out_dir, *names):
    prepare = {
        "cellc": cell,
        "mindspore": cell,
        "torch": torch_eager,
        "inductor": inductor,
        "ort": ort,
        "openvino": openvino,
        "xla": xla,
    }[entrant]
    for name in names:
        row = {"workload": name}
        try:
            call = prepare(name, *data.make(name))
            start = time.perf_counter()
            result = call()
            row["first"] = time.perf_counter() - start
            np.save(f"{out_dir}/{entrant}.{name}.npy", result)
            times, deadline = [], time.perf_counter() + 0.7
            while len(times) < 8 or time.perf_counter() < deadline:
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
            row["steady"] = float(np.median(times[len(times) // 4 :]))
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"[:200]
        print("ROW", json.dumps(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
