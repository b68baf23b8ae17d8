"""Small ONNX models, written in ONNX's text format."""

import numpy as np
import onnx
import onnx.parser


def model_from(text, opset=18, **weights):
    """The text starts at the graph's inputs."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "own" : 1]> main '
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


# What PyTorch writes for a block of attention, with its shapes computed and its guard against NaN.
ATTENTION = """(float[batch, length, 32] x, bool[batch, length] seen) => (float[batch, length, 32] y)
<int64[1] first = {0}, int64[1] third = {2}, int64[2] heads = {2, -1}, int64[2] middle = {1, 2}, float zero = {0},
 float hidden = {-inf}> {
    shape = Shape(x)
    lead = Slice(shape, first, third)
    cut = Concat<axis = 0>(lead, heads)
    projected = MatMul(x, w)
    apart = Reshape(projected, cut)
    q = Transpose<perm = [0, 2, 1, 3]>(apart)
    k = Transpose<perm = [0, 2, 3, 1]>(apart)
    products = MatMul(q, k)
    rows = Unsqueeze(seen, middle)
    bias = Where(rows, zero, hidden)
    scores = Add(products, bias)
    weights = Softmax(scores)
    is_nan = IsNaN(weights)
    guarded = Where(is_nan, zero, weights)
    mixed = MatMul(guarded, q)
    turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
    y = Reshape(turned, shape)
}"""

IMAGES = """(float[n, 2, h, w] x) => (float[n, 3, ?, ?] y, int64[n, 2] best)
<float[4] twice = {1, 1, 2, 2}, int64[8] pads = {0, 0, 1, 2, 0, 0, 2, -1}, int64[1] two = {2}, int64[1] first = {0}> {
    framed = Pad<mode = "reflect">(x, pads)
    features = Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(framed, filters)
    pooled = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(features)
    doubled = Resize(pooled, , twice)
    lead = Shape<end = 2>(doubled)
    space = Shape<start = 2>(x)
    sizes = Concat<axis = 0>(lead, space)
    y = Resize<mode = "linear">(doubled, , , sizes)
    means = GlobalAveragePool(y)
    flat = Flatten(means)
    values, best = TopK(flat, two)
}"""

CONTROL = """(float[n, 3] x, int64 most) => (float[3] last, float[?, 3] steps, float[n, 3] sums, float[n, 3] chosen)
<float limit = {40}, float[3] start = {1, 2, 3}, bool yes = {1}> {
    last, steps = Loop(most, yes, start) <
        body = turn (int64 i, bool on, float[3] h) => (bool more, float[3] next, float[3] row) {
        next = own.Scaled<by = 1.5>(h)
        total = ReduceSum<keepdims = 0>(next)
        more = Less(total, limit)
        row = Neg(next)
    }>
    end, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1],
        body = add (float[3] s, float[3] r) => (float[3] t, float[3] u) {
        t = Add(s, r)
        u = Identity(t)
    }>(last, x)
    peak = ReduceMax<keepdims = 0>(end)
    is_large = Greater(peak, limit)
    chosen = If(is_large) <then_branch = a () => (float[n, 3] p) { p = Abs(x) },
        else_branch = b () => (float[n, 3] q) { q = Mul(x, end) }>
}
<domain: "own", opset_import: ["" : 18]>
Scaled <by> (a) => (b) {
    factor = Constant<value_float: float = @by>()
    b = Mul(a, factor)
}"""
