"""Every operator, a case to a line. The same text runs as DSL and as PyTorch.

`F` is `trtdsl.ops`, or PyTorch's functions. `w(...)` makes weights of that shape. In an input's
shape, `h9` is the size 9 under the name h: dynamic engines are run at that size and at twice it.
"""

import itertools

LINE, IMAGE, VOLUME = "n2 4 w11", "n2 4 h9 w8", "n1 4 d5 h6 w7"
EVEN, TOKENS, MATRIX = "n2 8 h6 w4", "n2 3 t5 8", "r4 6"
INTEGERS, FLAGS = f"{IMAGE} int64", f"{IMAGE} bool"

CASES = []


def cases(inputs, *lines):
    CASES.extend((line, [inputs] if isinstance(inputs, str) else inputs) for line in lines)


# Convolution
cases(
    IMAGE,
    "F.conv2d(x, w(6, 4, 3, 3))",
    "F.conv2d(x, w(6, 4, 1, 1), w(6))",
    "F.conv2d(x, w(6, 4, 3, 2), w(6), stride=(2, 3), padding=(1, 2))",
    "F.conv2d(x, w(6, 2, 3, 3), w(6), padding=2, dilation=(2, 1), groups=2)",
    "F.conv2d(x, w(8, 1, 5, 5), stride=2, padding=2, groups=4)",
    "F.conv2d(x, w(6, 4, 4, 3), padding='same', dilation=(1, 2))",
    "F.conv2d(x, w(6, 4, 2, 2), stride=2, padding='valid')",
    "F.conv2d(x, w(6, 4, 3, 3), stride=2, dilation=2, padding=4)",
    "F.conv_transpose2d(x, w(4, 6, 2, 2), w(6), stride=2)",
    "F.conv_transpose2d(x, w(4, 6, 3, 3), w(6), stride=2, padding=1, output_padding=1)",
    "F.conv_transpose2d(x, w(4, 3, 4, 3), w(6), stride=(2, 3), padding=1, groups=2)",
    "F.conv_transpose2d(x, w(4, 6, 3, 3), w(6), stride=3, output_padding=(2, 1))",
    "F.conv_transpose2d(x, w(4, 6, 3, 3), stride=2, dilation=2, padding=1, output_padding=1)",
    "F.conv_transpose2d(x, w(4, 6, 3, 3), w(6), dilation=2)",
    "F.conv_transpose2d(x, w(4, 1, 4, 4), stride=2, padding=1, groups=4)",
    "F.conv_transpose2d(x, w(4, 6, 1, 1), w(6), stride=2)",
    "F.conv2d(F.cat([x, F.pad(F.conv2d(x, w(4, 4, 2, 2)), (0, 1, 0, 1))], 1), w(8, 8, 3, 3))",
)
cases(
    LINE,
    "F.conv1d(x, w(6, 2, 3), w(6), stride=2, padding=1, groups=2)",
    "F.conv1d(x, w(6, 4, 4), padding='same')",
    "F.conv_transpose1d(x, w(4, 6, 3), w(6), stride=2, padding=1, output_padding=1)",
)
cases(
    VOLUME,
    "F.conv3d(x, w(6, 4, 3, 3, 3), w(6), padding=1)",
    "F.conv3d(x, w(6, 2, 1, 3, 2), stride=(1, 2, 2), dilation=(1, 2, 1), groups=2)",
    "F.conv3d(x, w(6, 4, 2, 3, 2), padding='same')",
    "F.conv_transpose3d(x, w(4, 6, 1, 2, 2), w(6), stride=(1, 2, 2))",
    "F.conv_transpose3d(x, w(4, 3, 3, 3, 3), w(6), 2, 1, 1, groups=2)",
    "F.conv_transpose3d(x, w(4, 3, 2, 2, 2), w(3), stride=2, dilation=2, output_padding=1)",
)

# Pooling
cases(
    IMAGE,
    "F.max_pool2d(x, 2)",
    "F.max_pool2d(x, 3, 2, 1)",
    "F.max_pool2d(x, 5, 1, 2)",
    "F.max_pool2d(x, 1, 2)",
    "F.max_pool2d(x, (3, 2), (2, 3), ceil_mode=True)",
    "F.max_pool2d(x, 2, 2, 1, ceil_mode=True)",
    "F.max_pool2d(x, 3, 2, 1, dilation=2)",
    "F.max_pool2d(x, 3, 2, 1, return_indices=True)",
    "F.avg_pool2d(x, 2)",
    "F.avg_pool2d(x, 3, 1, 1)",
    "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)",
    "F.avg_pool2d(x, 2, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)",
    "F.avg_pool2d(x, 2, ceil_mode=True)",
    "F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5)",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool2d(x, (3, 2))",
    "F.adaptive_avg_pool2d(x, (6, None))",
    "F.adaptive_avg_pool2d(x, 11)",
    "F.adaptive_max_pool2d(x, 1)",
    "F.adaptive_max_pool2d(x, (4, 3), return_indices=True)",
)
cases(
    LINE,
    "F.max_pool1d(x, 3, 2, 1)",
    "F.avg_pool1d(x, 3, 3, 1, ceil_mode=True)",
    "F.adaptive_avg_pool1d(x, 3)",
    "F.adaptive_max_pool1d(x, 4)",
)
cases(
    VOLUME,
    "F.max_pool3d(x, 2)",
    "F.max_pool3d(x, (1, 3, 3), 2, (0, 1, 1), ceil_mode=True)",
    "F.max_pool3d(x, 2, dilation=2, return_indices=True)",
    "F.avg_pool3d(x, 3, 2, 1)",
    "F.avg_pool3d(x, 3, 2, 1, ceil_mode=True)",
    "F.avg_pool3d(x, 3, 2, 1, count_include_pad=False)",
    "F.adaptive_avg_pool3d(x, (2, 3, 4))",
    "F.adaptive_max_pool3d(x, 2)",
)

# Normalisation
for shape in (LINE, IMAGE, VOLUME):
    cases(
        shape,
        "F.batch_norm(x, w(4), w(4).abs(), w(4), w(4), eps=1e-3)",
        "F.instance_norm(x, weight=w(4), bias=w(4))",
        "F.group_norm(x, 2, w(4), w(4))",
    )
cases(
    IMAGE,
    "F.batch_norm(x, w(4), w(4).abs())",
    "F.batch_norm(F.conv2d(x, w(6, 4, 3, 3)), w(6), w(6).abs(), w(6), w(6))",
    "F.batch_norm(F.conv_transpose2d(x, w(4, 3, 2, 2), w(6), 2, groups=2), w(6), w(6).abs())",
    "F.instance_norm(x, eps=0.1)",
    "F.instance_norm(x, w(4), w(4).abs(), use_input_stats=False)",
    "F.instance_norm(x * 2000 + 500)",
    "F.group_norm(x, 1, w(4), w(4))",
    "F.group_norm(x, 4)",
    "F.group_norm(x[:, :1], 1, w(1), w(1))",
    "F.group_norm(x * 2000, 2)",
    "F.normalize(x)",
    "F.normalize(x, p=1, dim=-1)",
)
cases(
    TOKENS,
    "F.layer_norm(x, (8,), w(8), w(8))",
    "F.layer_norm(x * 2000, (8,), eps=1e-6)",
)
cases("n2 3 5 8", "F.layer_norm(x, (5, 8), w(5, 8), w(5, 8))")
cases(MATRIX, "F.batch_norm(F.linear(x, w(5, 6)), w(5), w(5).abs())", "F.group_norm(x, 2)")

# Activations
_PLAIN = "relu relu6 sigmoid tanh softsign selu hardsigmoid hardswish silu mish elu gelu softplus"
cases(IMAGE, *(f"F.{name}(x * 4)" for name in _PLAIN.split()))
cases(
    IMAGE,
    "F.leaky_relu(x, 0.2)",
    "F.elu(x, 0.5)",
    "F.hardtanh(x, -0.5, 0.7)",
    "F.softplus(x * 20, 2, 5)",
    "F.gelu(x * 4, approximate='tanh')",
    "F.prelu(x, w(1))",
    "F.prelu(x, w(4))",
    "F.glu(x, 1)",
    "F.softmax(x, 1)",
    "F.softmax(x[0, 0, 0], 0)",
    "F.softmax(x * 3, -1)",
    "F.log_softmax(x * 3, 2)",
)
cases(VOLUME, "F.prelu(x, w(4))", "F.softmax(x, 1)")

# Padding and resampling
for mode in ("constant", "reflect", "replicate", "circular"):
    cases(LINE, f"F.pad(x, (2, 3), '{mode}')")
    cases(IMAGE, f"F.pad(x, (1, 2, 3, 0), '{mode}')", f"F.pad(x, (-1, 2, 1, -2), '{mode}')")
    cases(VOLUME, f"F.pad(x, (1, 2, 0, 1, 2, 2), '{mode}')")
cases(
    IMAGE,
    "F.pad(x, (1, 1, 0, 0, 2, 1), value=1.5)",
    "F.pad(x, (0, -x.shape[3] % 5, 0, -x.shape[2] % 4))",
    "F.pad(x, (0, 0))",
    "F.cat([F.pad(x, (-1, 1, 2, -2), value=3), x], 1)",
    "F.interpolate(x, scale_factor=2)",
    "F.interpolate(x, scale_factor=1.7, mode='nearest-exact')",
    "F.interpolate(x, scale_factor=2, mode='bilinear', align_corners=True)",
    "F.interpolate(x, scale_factor=1.5, mode='bilinear')",
    "F.interpolate(x, (5, 13), mode='bicubic')",
    "F.interpolate(x, (4, 3), mode='bilinear', antialias=True)",
    "F.interpolate(x, (4, 3), mode='area')",
    "F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode='bilinear')",
    "F.interpolate(F.adaptive_avg_pool2d(x, 1), x.shape[2:], mode='bilinear')",
)
cases(f"{IMAGE} uint8", "F.interpolate(x, scale_factor=2)")
cases(VOLUME, "F.interpolate(x, scale_factor=(1, 2, 2), mode='trilinear')")
cases(EVEN, "F.pixel_shuffle(x, 2)", "F.pixel_unshuffle(x, 2)")
for mode, outside in itertools.product(("bilinear", "bicubic"), ("zeros", "border", "reflection")):
    cases([IMAGE, "n2 a5 b6 2"], f"F.grid_sample(x, y, '{mode}', '{outside}', False)")
cases(
    [IMAGE, "n2 a5 b6 2"],
    "F.grid_sample(x, y, align_corners=True)",
    "F.grid_sample(x, y, 'nearest', 'reflection', True)",
    "F.grid_sample(x, y, 'nearest', 'zeros', False)",
)
cases([VOLUME, "n1 a3 b4 c5 3"], "F.grid_sample(x, y, 'bilinear', 'border', False)")

# Products
cases(TOKENS, "F.linear(x, w(5, 8), w(5))", "x @ x.transpose(-1, -2)", "F.matmul(x, w(8))")
cases([TOKENS, "8 k4"], "x @ y")
cases(["8", TOKENS], "F.matmul(x, y.transpose(2, 3))")
cases(
    [TOKENS, "n2 3 s7 8", "n2 3 s7 16"],
    "F.scaled_dot_product_attention(x, y, z)",
    "F.scaled_dot_product_attention(x, y, z, is_causal=True, scale=0.5)",
    "F.scaled_dot_product_attention(x, y, z, attn_mask=y[..., 0].unsqueeze(2))",
    "F.scaled_dot_product_attention(x, y, z, attn_mask=F.arange(y.shape[2])[None] > 1)",
    "F.scaled_dot_product_attention(x, y[:, :1], z[:, :1], enable_gqa=True)",
)

# Arithmetic and logic
cases(
    [IMAGE, "4 1 w8"],
    *(f"x {sign} y" for sign in ("+", "-", "*", "<", ">", "<=", ">=")),
    *(f"F.{name}(x, y)" for name in ("add", "sub", "mul", "maximum", "minimum", "eq", "ne")),
    *(f"F.{name}(x, y)" for name in ("lt", "le", "gt", "ge")),
    "F.div(x, abs(y) + 1)",
    "F.pow(abs(x) + 1, y)",
    "F.floor_divide(x, 0.25) + F.remainder(y, 0.5)",
    "F.where(x > 0, x, y)",
    "F.clamp(x, y, y + 1)",
    "F.logical_and(x > 0, y > 0), F.logical_or(x > 0, y > 0), F.logical_xor(x > 0, y > 0)",
    "((x > 0) & (y > 0)) | ((x > 1) ^ ~(y > 0)), F.logical_not(x > 0)",
)
_ANYWHERE = "abs neg sign ceil floor round exp sin cos atan erf"
cases(IMAGE, *(f"F.{name}(x * 2)" for name in _ANYWHERE.split()))
cases(IMAGE, *(f"F.{name}(abs(x) + 0.1)" for name in ("log", "sqrt", "rsqrt", "reciprocal")))
cases(
    IMAGE,
    "F.tan(x / 4)",
    "2 - x / 3, 1 / (x * x + 1), 2**x, -x, x**2, x**3",
    "x * w(4, 1, 1) + w(1)",
    "x / x.shape[2]",
    "x.clamp(min=0.1), x.clamp(max=0.2), x.clamp(-1, 1)",
    "F.where(x > 0, 1.0, x)",
    "F.where(x > 0, x, -1e9).clamp(min=-3)",
    "x",
    "x, x",
    "x + F.arange(x.shape[3]) + F.full(x.shape[2:], 0.5)",
    "F.arange(1, x.shape[2], 2) * x[0, 0, 0, 0]",
)
cases(INTEGERS, "x * 3 - 1", "x // 3, x % 3", "x / 2", "abs(x), -x", "x + 0.5", "x.clamp(-2, 3)")
cases(FLAGS, "x.to(T.float32)", "F.eq(x, x[:1])", "x.sum(1)", "F.any(x, 1), F.all(x, 1)")
cases(f"{IMAGE} uint8", "x / 255", "x.permute(0, 2, 3, 1)", "x.to(T.int32) + 300", "x > 100")
cases(f"{IMAGE} float16", "x + x", "F.relu(x).to(T.float32)")
cases(
    IMAGE,
    *(f"(x * 4).to(T.{name})" for name in ("int32", "int64", "bool", "float16", "bfloat16")),
    "(abs(x) * 32).to(T.uint8)",
)

# Reductions
cases(
    IMAGE,
    "x.sum(), x.mean()",
    "F.sum(x, (2, 3), True)",
    "F.mean(x, 1)",
    "F.mean(x * 4000 + 12000, (2, 3))",
    "F.amax(x, (1, -1)), F.amin(x, 2, True)",
    "F.prod(x, 1)",
    "F.var(x, (2, 3)), F.std(x, 1, correction=0, keepdim=True)",
    "F.argmax(x, 1)",
    "F.argmin(x, -1, True)",
    "F.argmax(x)",
    "F.argmax(F.relu(x - 1), 1)",
    "F.max(x, 1)",
    "F.min(x, 2, True)",
    "F.topk(x, 3)",
    "F.topk(x, 2, 1, largest=False)",
    "F.topk(x, x.shape[2] // 2, 2)",
)
cases(VOLUME, "F.argmax(x, 1)", "F.argmax(x, 0)")
cases(INTEGERS, "x.sum(1)", "x.amax(2)", "F.argmax(x, 1)")

# Shapes and indices
cases(
    IMAGE,
    "F.reshape(x, (x.shape[0], -1, 2))",
    "x.view(-1, 2, 2, *x.shape[2:])",
    "F.permute(x, (0, 2, 3, 1))",
    "F.transpose(x, 1, -1)",
    "F.flatten(x, 1), F.flatten(x, 0, 2)",
    "F.squeeze(F.unsqueeze(x, 2), 2), x[:, :1].squeeze(1)",
    "x[:, :1].expand(3, -1, 5, -1, -1)",
    "x.repeat(2, 1, 1, 3)",
    "F.cat([x, x * 2, x[:, :1]], 1)",
    "F.cat([x, x], -1)",
    "F.stack([x, -x], 2)",
    "F.split(x, 3, 1)",
    "F.split(x, [2, x.shape[2] - 2], 2)",
    "F.chunk(x, 2, 1)",
    "F.chunk(x, 2, 2)",
    "F.unbind(x, 1)",
    "F.roll(x, (2, -3), (2, 3))",
    "F.flip(x, (1, 3))",
    "x[0]",
    "x[:, -1, 2:]",
    "x[..., ::2, 1::2]",
    "x[:, None, 1:-1, :-2, -3:]",
    "x[:, :, : x.shape[2] // 2, :100]",
    "x[:, [2, 1, 0]]",
    "x[:, [0, -1], :, [1, -2]]",
    "x[:, :, [[0], [3]], [1, 2, 5]]",
    "x[:, x[0, :, 0].argmax(0)]",
    "F.index_select(x, 2, T.tensor([3, 0, 0, 7]))",
    "F.gather(x, 1, F.topk(-x, 2, 1)[1])",
    "F.gather(x, 3, T.tensor([[[[1, 0, 7]]]]))",
)
cases(FLAGS, "F.cat([x, ~x], 1)[..., 1:]")

# Indexed writes
cases(
    IMAGE,
    "F.scatter(x, 1, F.topk(x, 2, 1)[1], -x), F.scatter(x, 3, T.tensor([[[[1, 0, 7]]]]), 2.0)",
    "F.scatter(x[:, :, :3], 2, (x > 0).to(T.int64) * 2, 1.5)",
    "F.scatter_add(x, 2, (abs(x[:, :3]) * 2).to(T.int64) % 4, x)",
    "F.scatter_reduce(x, 1, (x > 0).to(T.int64) * 2, x, 'amax', include_self=False)",
    "F.scatter_reduce(x, -1, (x > 0).to(T.int64), x, 'mean')",
    "F.masked_fill(x, x[:1] > 0, 2), F.masked_scatter(x, x[:, :1] > 0, -x)",
    "F.slice_scatter(x, -x[:, :, 1::2], 2, 1, None, 2), F.slice_scatter(x, x[:, :2], 1, 1, -1)",
    "F.index_put(x, (x > 0,), T.tensor(0.5)), F.index_put(x, (T.tensor([-1]),), x[0] * 2)",
    "F.index_put(x, (T.tensor([0, 1, 0]), T.tensor([2, 3, 2])), x[0, :3], accumulate=True)",
    "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:])",
    "F.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2), x.unfold(2, 3, 2)",
    "F.fold(F.unfold(x, 3, (1, 2), 1, (2, 1)), x.shape[2:], 3, (1, 2), 1, (2, 1))",
)
cases(LINE, "F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2)")
cases(VOLUME, "F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, None, 0, x.shape[2:])")
cases(FLAGS, "F.scatter(x, 1, T.tensor([[[[1, 0, 3]]]]), ~x), x * x[:1] + x[:, :1]")

# Running sums, sorting and special values
cases(
    IMAGE,
    "F.cumsum(x, 2), F.cumsum(x > 0, -1)",
    "(*F.sort(x, 1), F.argsort(x, 1, descending=True))",
    "F.sort(x[0, 0], -1, descending=True)",
    "((r := x[1, :, 2])[..., None] - r[:, None] > 0).sum(2)",
    "((r := x.amax((0, 1), True).flatten(0, 2))[..., None] < r[:, None]).sum(2)",
    "F.median(x, 1)",
    "F.sort(x[:, :1], 1)",
    "F.atan2(x, x[:1, :1]), F.atan2(F.relu(x), F.relu(-x))",
    "F.isnan(F.log(x))",
    "F.isinf(1 / F.relu(x))",
    "F.where(x > 0, x, -T.inf), F.where(x > 0, x, T.nan)",
    "x + T.tensor([0, -T.inf, 1, T.inf])[:, None, None]",
    "F.nan_to_num(F.log(x) / F.relu(x - 1), 1, 2, 3)",
    "F.asin(x / 8), F.acos(x / 8), F.atanh(x / 8)",
    "F.sinh(x), F.cosh(x), F.asinh(x), F.acosh(abs(x) + 1.5)",
)
cases("n2 9 int32", "F.sort(x, dim=1, stable=True)")
cases(TOKENS, "F.rms_norm(x * 2000, (8,), w(8))")

# Computed weights, and torchvision's operators
cases(
    [IMAGE, "6 2 3 2"],
    "F.conv2d(x, y, y[:, 0, 0, 0], stride=(2, 1), padding=1, dilation=(1, 2), groups=2)",
    "F.conv_transpose2d(x, y[:4], w(4), stride=2, padding=1, output_padding=1, groups=2)",
    "F.group_norm(F.conv2d(x, w(6, 4, 1, 1), y[:, 0, 0, 0]), 2, y[:, 0, 0, 1], w(6))",
    "F.prelu(F.batch_norm(x, y[:4, 0, 0, 0], w(4).abs(), y[:4, 0, 1, 0]), y[:4, 1, 0, 0])",
)
cases([VOLUME, "3 4 2 3 2"], "F.conv3d(x, y, padding='same')")
cases([VOLUME, "4 3 2 3 2"], "F.conv_transpose3d(x, y, stride=(2, 1, 2), padding=(0, 1, 0))")
cases([TOKENS, "5 8"], "F.linear(F.layer_norm(x, (8,), y[0], y[1]), y, w(5))")
cases(
    [IMAGE, "n2 18 h9 w8"],
    "F.deform_conv2d(x, y * 2, w(6, 4, 3, 3), w(6), padding=1)",
    "F.deform_conv2d(x, y[:, :12, ::2], w(6, 2, 3, 1), None, (2, 1), (2, 0), 2, y[:, 12:, ::2])",
)
_BOXES = "F.cat([y[:, :2] * 3, y[:, :2] * 3 + abs(y[:, 2:]) * 9], 1)"
cases(
    [IMAGE, "k7 4"],
    f"F.roi_align(x, [{_BOXES}, {_BOXES} + 2], (3, 2), 0.5, 2)",
    f"F.roi_align(x, [{_BOXES}, {_BOXES} + 2], 2, aligned=True)",
)
