"""What a random network is drawn from: every operator, and the arrangements that passes look for.

A template is an f-string over the attributes of `Choices`. With `;` it is several steps, whose
results are `a`, `b`, `e` and `f`. `LAYERS` are drawn far more often than `OTHERS`.
"""

LAYERS, OTHERS = [], []


def is_float(x):
    return "float" in x.dtype and x.ndim >= 1


def is_map(*ranks):
    return lambda x: is_float(x) and x.ndim - 2 in (ranks or (1, 2, 3)) and type(x.shape[1]) is int


def is_tokens(x):
    return is_float(x) and x.ndim >= 2 and type(x.shape[-1]) is int


def is_integer(x):
    return x.dtype in ("int32", "int64") and x.ndim >= 1


def is_bool(x):
    return x.dtype == "bool" and x.ndim >= 1


def is_any(x):
    return x.ndim >= 1


def add(group, fits, *lines):
    group.extend((fits, line) for line in lines)


# Convolution, pooling and resizing
for n, smooth in {1: "'linear'", 2: "pick('bilinear', 'bicubic')!r", 3: "'trilinear'"}.items():
    smooth = f"{{{smooth}}}" if n == 2 else smooth
    add(
        LAYERS if n > 1 else OTHERS,
        is_map(n),
        "{any_conv(x)}",
        f"ops.conv_transpose{n}d({{x}}, {{W(c, o // g or 1, *kernel)}},"
        " {maybe(C((o // g or 1) * g))},"
        " {per(1, 2, 2, 3)}, {per(0, 0, 1)}, {per(0, 0, 1)}, {g}, {per(1, 1, 1, 2)})",
        f"ops.max_pool{n}d({{x}}, {{window}}, {{per(1, 1, 1, 2)}}, {{flag()}})",
        f"ops.avg_pool{n}d({{x}}, {{window}}, {{flag()}}, {{flag()}}"
        + (", {pick(None, None, 3)})" if n > 1 else ")"),
        f"ops.interpolate({{x}}, {{target}}, {smooth}, {{flag()}})",
    )
    add(
        OTHERS,
        is_map(n),
        f"ops.max_pool{n}d({{x}}, {{window}}, {{per(1, 1, 2)}}, {{flag()}}, True)",
        f"ops.adaptive_avg_pool{n}d({{x}}, {{per(1, 1, 2, 3, 7)}})",
        f"ops.adaptive_max_pool{n}d({{x}}, {{per(1, 2, 3, 5)}}, {{flag()}})",
        f"ops.avg_pool{n}d({{x}}, {{window}}, {{flag()}}, {{flag()}});"
        f" ops.interpolate({{x}}, {{a}}.shape[2:], mode={smooth}); {{b}} + {{a}}",
    )
add(
    LAYERS,
    is_map(),
    "{any_conv(x)}",
    "{any_conv(x)}; {any_conv(x)}; {any_conv(x)}",
    "{conv(x)}; {act}({a})",
    "{conv(x, c)}; {a} + {y}",
    "{conv(x)}; ops.batch_norm({a}, {C(a.c)}, {P(a.c)}, {maybe(C(a.c))}, {maybe(C(a.c))})",
    "layers.conv({x}, M({path}, weight={W(o, c, *kernel)}, bias={maybe(C(o))}), 1, {per(0, 1)},"
    " padding_mode={pick('zeros', 'reflect', 'replicate', 'circular')!r})",
    "ops.cat([{x}, {y}], 1)",
    "{any_conv(x)}; ops.interpolate({a}, {x}.shape[2:]); ops.cat([{b}, {x}], 1)",
    "ops.interpolate({x}, {target}, {pick('nearest', 'nearest', 'nearest-exact', 'area')!r})",
    "ops.pad({x}, {margins}, {pick('constant', 'reflect', 'replicate', 'circular')!r})",
    "ops.group_norm({x}, {g}, {maybe(C(c))}, {maybe(C(c))})",
    "ops.instance_norm({x}, weight={maybe(C(c))}, bias={maybe(C(c))})",
)
_UP = "ops.interpolate({}, scale_factor=2)".format
_LARGE = "ops.interpolate({x}, (120, 140)); "
_STEM = "{x}[:, :3]; "
FOR_REWRITES = {
    "add_before_upsampling": "ops.interpolate({x}, {target}, 'bilinear');"
    " ops.interpolate({y}, {target}, 'bilinear'); {a} + {b}",
    "compared_classes": "{conv(x, 5)}; ops.max({a}, 1)",
    "conv_before_upsampling": "{conv(x, stride=2)}; "
    + _UP("{a}")
    + "; ops.cat([{b}, {x}], 1); {conv(e)}",
    "copied_concats": "{conv(x, 16)}; ops.silu({a}); {b} + {b}; ops.cat([{b}, {e}], 1)",
    "folded_laterals": "{conv(x, 2 * c, 3, 2)}; "
    + _UP("{a}")
    + "; {conv(x, 2 * c, 1)}; {b} + {e}; {conv(f, k=3)}",
    "grouped_topk": "ops.interpolate({x}, (64, 66)); ops.topk({a}.flatten(2), {pick(2, 5, 40)})[0]",
    "multiplied_pooling": "{conv(x)}; ops.adaptive_avg_pool2d({a}, {per(2, 3, 6)})",
    "narrow_before_upsampling": _UP("{x}") + "; {conv(a, 8, 3)}",
    "norm_kernels": _LARGE + "{conv(a, pick(3, 8, 20), 1)};"
    " ops.instance_norm({b}, weight={maybe(C(b.c))}); {act}({e})",
    "packed_rows": "{conv(x, 32)}; ops.interpolate({a}, (128, 128)); {conv(b, 32, 3)};"
    " ops.instance_norm({e})",
    "packed_deconvolution": "ops.conv_transpose2d({x}, {W(c, o, 2, 2)}, {maybe(C(o))}, 2)",
    "packed_stem": _STEM + "{conv(a, None, 3, pick(1, 2))}; {act}({b})",
    "padded_channels": "{conv(x, 40)}; {act}({a}); {conv(b)}",
    "padded_stem": _STEM + "{conv(a, 32, 7, 2)}; ops.max_pool2d({b}, 3, 2, 1)",
    "pointwise_before_upsampling": _UP("{x}") + "; {conv(a, k=1)}",
    "sibling_convolutions": "{conv(x, 8, 3)}; {act}({a}); {conv(x, 16, 3)}; {act}({e})",
    "sliced_pooling": "ops.max_pool2d({x}, 2)",
    "split_convolutions": "{conv(x, 32)}; ops.silu({a}); ops.chunk({b}, 2, 1)",
    "stay_packed": _UP("{x}") + "; {conv(a, 8, 3)}; {act}({b}); {conv(e)}; ops.max({f}, 1)",
    "uncast_group_norm": "{conv(x, 8)}; ops.group_norm({a}, {pick(1, 2, 8)})",
    "unfolded_stem": _STEM + "{conv(a, 32, 3)}",
    "unfused_norms": "ops.group_norm({x}, {g});"
    " ops.interpolate({a}, None, 2, 'bilinear', {flag()})",
    "ungrouped_convolutions": "{conv(x, 40, 3)}; {conv(a, 8, 3)};"
    " ops.conv2d({b}, {W(8, 2, 1, 1)}, groups=4)",
    "wide_pointwise": "{conv(x, 256, 1)}; {conv(a, 256, 1)}; {conv(b, 3, 1)}",
}
add(OTHERS, is_float, "{x}.to('float32'); ops.kernel(HALVE, {a}, plain=lambda v: v / 2)")
add(LAYERS, is_map(2), FOR_REWRITES["conv_before_upsampling"])
add(
    OTHERS,
    is_map(2),
    *FOR_REWRITES.values(),
    "ops.interpolate({x}, scale_factor=2); ops.interpolate({x}, scale_factor=0.5)",
    "ops.interpolate({x}, {target}, {pick('bilinear', 'bicubic')!r}, antialias=True)",
    "ops.pixel_shuffle({x}, 2)",
    "ops.pixel_unshuffle({x}, 2)",
    "ops.resize_nearest_plugin({x}, 2)",
)
add(
    OTHERS,
    is_map(2, 3),
    "ops.instance_norm_plugin({x}, {C(c)}, {C(c)})",
    "1.1 * ops.tanh(ops.stack([{x}[:, 0], -{x}[:, -1], {x}[:, 0]][:{n}], -1));"
    " ops.grid_sample({y}, {a}, {pick('bilinear', 'nearest', 'bicubic')!r},"
    " {pick('zeros', 'border', 'reflection')!r}, {flag()})",
)
add(
    OTHERS,
    is_map(),
    "ops.resize({x}, {target}, {pick('nearest', 'linear', 'cubic')!r},"
    " coordinates={pick('half_pixel', 'asymmetric', 'align_corners', 'pytorch_half_pixel')!r},"
    " rounding={pick('floor', 'ceil', 'round_prefer_floor')!r}, exclude_outside={flag()})",
    "ops.pad({x}, {margins}, value=1.5); ops.cat([{a}, {a} * 2], 1)",
    "ops.pad({x}, (0, -{x}.shape[-1] % {pick(2, 5, 8)}))",
    "ops.pad(ops.relu({x}), ({pick(0, 1)}, 1) * {n}); ops.max_pool{n}d({a}, 2, {pick(1, 2)})",
    "ops.batch_norm({x}, {C(c)}, {P(c)}, {maybe(C(c))}, {maybe(C(c))}, eps=1e-3)",
    "layers.batch_norm({x}, M({path}, running_mean={C(c)}, running_var={P(c)},"
    " bias={maybe(C(c))}))",
    "ops.prelu({x}, {C(pick(1, c))})",
    "{x} * {C(c, *[1] * n)} + {C(c, *[1] * n)}",
    "ops.adaptive_avg_pool{n}d({x}, 1); {conv(a, c, 1)}; ops.sigmoid({b}) * {x}",
    "ops.flatten({x}, 2).transpose(1, 2)[:, :64]; {boxes(a)};"
    " [*ops.nms({b}, ops.tanh({a}[..., 0]), 0.4, max_count=6).outputs(boxes={b}).values()]",
    "ops.flatten({x}, 2).transpose(1, 2)[:, :16]; {boxes(a)};"
    " ops.efficient_nms({b}, ops.sigmoid({a}[..., :2]), 0.4, 0.3, 5)",
)

# Products
add(
    OTHERS,
    is_tokens,
    "ops.linear({x}, {W(o, d)}, {maybe(C(o))})",
    "ops.linear({x}, {W(d, d)}); ops.linear({a}, {W(o, d)}, {C(o)})",
    "ops.matmul({x}, {W(o, d)}.T)",
    "ops.layer_norm({x}, {d}, {maybe(C(d))}, {maybe(C(d))})",
    "ops.scaled_dot_product_attention({x}, {y}, {x}, is_causal={flag()})",
)

# Functions of single elements
_ANYWHERE = """relu relu6 sigmoid tanh softsign selu hardsigmoid hardswish silu mish softplus
abs neg sign ceil floor round sin cos atan erf asinh isnan isinf"""
add(OTHERS, is_float, *(f"ops.{name}({{x}})" for name in _ANYWHERE.split()))
add(
    OTHERS,
    is_float,
    *(f"ops.{f}(abs({{x}}) + 0.5)" for f in ("log", "sqrt", "rsqrt", "reciprocal")),
)
add(OTHERS, is_float, *(f"ops.{f}({{x}}, {{operand}})" for f in ("add", "sub", "mul", "maximum")))
add(
    OTHERS,
    is_float,
    *(f"ops.{f}({{x}}, {{operand}})" for f in ("lt", "le", "gt", "ge")),
)
add(
    OTHERS,
    is_float,
    # Rounding can make two floats equal, which no noise would show. So these take whole numbers.
    "ops.eq(ops.floor({x}), ops.round({y}))",
    "ops.ne(ops.ceil({x}), 1)",
    "ops.cast(ops.round({x}), 'bool')",
    "ops.leaky_relu({x}, 0.2)",
    "ops.elu({x}, 0.5)",
    "ops.hardtanh({x}, -0.5, 0.75)",
    "ops.gelu({x}, {pick('none', 'tanh')!r})",
    "ops.exp(ops.minimum({operand}, {x}))",
    "ops.tan(ops.tanh({x}))",
    "ops.div({operand}, abs({x}) + 1)",
    "ops.pow(abs({x}) + 0.5, ops.tanh({y}))",
    "{pick('-2 - ', '2 ** ', '-1.5 * ', '-')}{x}",
    "({x} - {y}) ** 2",
    "ops.floor_divide({x}, 0.25)",
    "ops.remainder({x}, {pick(0.5, -2)})",
    "ops.clamp({x}, {pick(-0.5, None)}, {pick(0.75, 2)})",
    "ops.where({x} > {operand}, {y}, {pick(0, -1.5, x)})",
    "ops.cast({x}, {pick('int32', 'int64', 'float16', 'bfloat16')!r})",
    "ops.cast(ops.clamp({x} * 16, 0, 200), 'uint8')",
    "{x} + ops.arange({x}.shape[-1]) * 0.125",
    "{x} * ops.constant({x}.shape[{dim}]) / {x}.shape[{dim}]",
    "{x} + ops.full({x}.shape[-1:], 0.5)",
    "ops.raw(lambda trt, net, a: net.add_unary(a, trt.UnaryOperation.NEG), {x},"
    " reference=lambda a: -a)",
    "ops.plugin('Double', {x}, plain=lambda a: a + a)",
)
add(
    OTHERS,
    is_integer,
    "{x} {pick('+', '-', '*', '//', '%', '/', '<', '>=')} {pick(2, 3, -2, 0.5)}",
    "ops.{pick('maximum', 'sub', 'eq')}({x}, {y})",
    "ops.{pick('abs', 'neg', 'sign')}({x})",
    "ops.{pick('sum', 'amax', 'amin', 'argmax')}({x}, {dim}, {flag()})",
)
add(
    OTHERS,
    is_bool,
    *(f"ops.logical_{name}({{x}}, ops.logical_not({{y}}))" for name in ("and", "or", "xor")),
    *(f"ops.{name}({{x}}, {{dim}}, {{flag()}})" for name in ("any", "all", "sum")),
    "ops.where({x}, 1.5, {pick(-1, C(1))})",
    "{x}.to({pick('int32', 'int64')!r}); ops.amax({a}, {dim}, {flag()})",
)
add(LAYERS, lambda x: x.dtype == "uint8", "{x} / 64")
add(LAYERS, lambda x: x.dtype not in ("float32", "uint8"), "{x}.to('float32')")

# Reductions
_REDUCTIONS = "sum", "mean", "amax", "amin"
add(OTHERS, is_float, *(f"ops.{name}({{x}}, {{dims}}, {{flag()}})" for name in _REDUCTIONS))
_RANKINGS = "max", "min", "argmax", "argmin"
add(OTHERS, is_float, *(f"ops.{name}({{x}}, {{dim}}, {{flag()}})" for name in _RANKINGS))
add(
    OTHERS,
    is_float,
    "ops.{pick('amax', 'mean')}({x}, {dims}, True); {a} * {x}",
    "ops.prod(ops.tanh({x}), {dim}, {flag()})",
    "ops.var({x}, {dims}, correction=0, keepdim={flag()})",
    "ops.std({x}, {dims}, correction=0, keepdim={flag()})",
    "ops.softmax({x}, {dim})",
    "ops.log_softmax({x}, {dim})",
    "ops.normalize({x}, {pick(1, 2)}, {dim})",
    "ops.glu({x}, {dim})",
    "ops.{pick('softmax', 'log_softmax')}({x}, {dim}); ops.{pick('mean', 'amax')}({a}, {dims})",
    "{x}.unsqueeze(-1) - {y}.unsqueeze(-2); ops.{pick('sum', 'amax')}({a}, {pick(-1, -2)})",
    # Among equal values, indices aren't promised.
    "ops.topk({x}, {pick(2, 3)}, {dim}, {flag()})[0]",
    "ops.topk(ops.tanh({x}), 2, {dim})",
    "ops.gather({y}, {dim}, ops.argmax({x}, {dim}, True))",
)

# Shapes and indices
add(
    OTHERS,
    is_any,
    "ops.reshape({x}, {x}.shape[0], -1, {pick(1, 2, 3)})",
    "ops.permute({x}, {order})",
    "ops.transpose({x}, {dim}, -1)",
    "ops.flatten({x}, {dim})",
    "ops.unsqueeze({x}, {dim})",
    "ops.squeeze({x}[{lead}:1], {dim})",
    "ops.expand({x}[{lead}:1], {x}.shape)",
    "ops.repeat({x}, {repeats})",
    "ops.cat([{x}, {y}, {x}], {dim})",
    "ops.stack([{x}, {y}], {dim})",
    "ops.split({x}, [1, {x}.shape[{dim}] - 1], {dim})",
    "ops.chunk({x}, {pick(2, 3)}, {dim})",
    "ops.unbind({x}[{lead}:2], {dim})",
    "ops.roll({x}, {pick(1, -2)}, {dim})",
    "ops.flip({x}, {dims})",
    "{x}[{lead}{pick('1:', ':-1', '::2', '1::3', '-2:', '::-1', '-2::-2', '0', '-1', 'None')}]",
    "{x}[{lead}: ({x}.shape[{dim}] + 1) // 2]",
    "ops.index({x}, (..., {pick([0], [-1, 0], [[1], [0]])}))",
    "ops.index_select({x}, {dim}, N({seed()}, {least}, {pick(1, 3)}))",
    "ops.require_size({x}, {x}.shape[{dim}] - 1)",
)

# Indexed writes, running sums and sorting
add(
    OTHERS,
    is_float,
    *(f"ops.{name}(ops.tanh({{x}}) * 0.75)" for name in ("asin", "acos", "atanh", "sinh", "cosh")),
    "ops.acosh(abs({x}) + 1.5)",
    "ops.atan2({x}, abs({y}) + 0.5)",
    "ops.nan_to_num({x}, 1, 2, 3)",
    "ops.cumsum({x}, {dim})",
    "ops.sort({x}[{lead}:9], {dim}, {flag()})[0]",
    "ops.argsort(ops.floor({x}[{lead}:9]), {dim}, {flag()})",
    "ops.median({x}[{lead}:9], {dim}, {flag()})[0]",
    "ops.scatter({y}, {dim}, ops.argmax({x}, {dim}, True), {pick(x, 0.5)})",
    "ops.scatter_add({y}, {dim}, ops.argmax({x}, {dim}, True), {x})",
    "ops.scatter_reduce({y}, {dim}, ops.full({x}.shape, 0), {x}, {pick('amax', 'mean')!r},"
    " include_self={flag()})",
    "ops.masked_fill({x}, {y} > 0, 2)",
    "ops.masked_scatter({x}, ops.arange({x}.shape[-1]) % 3 > 0, {y})",
    "ops.slice_scatter({x}, {y}[{lead}::2], {dim}, step=2)",
    "ops.index_put({x}, (*[None] * ({dim} % {x}.ndim), [-1]), {y}[{lead}:1], {flag()})",
    "ops.nonzero({x}[{lead}:1] > 1, {pick(1, 5)})",
)
add(OTHERS, is_tokens, "ops.rms_norm({x}, {d}, {maybe(C(d))}, 1e-3)")
for n in (1, 2, 3):
    add(
        OTHERS,
        is_map(n),
        f"ops.max_unpool{n}d(*ops.max_pool{n}d(ops.floor({{x}}), 2, return_indices=True), 2,"
        " output_size={x}.shape[2:])",
    )
add(
    OTHERS,
    is_map(2),
    "ops.unfold({x}, 3, 1, 1, 2); ops.fold({a}, {x}.shape[2:], 3, 1, 1, 2)",
    "ops.conv2d({x}, ops.constant({W(o, c, 3, 3)}) * ops.tanh({y}.mean()), padding=1)",
    "{x}.unfold({pick(2, 3)}, 2, {pick(1, 2)}).amax(-1)",
    "ops.conv_transpose2d({x}, ops.constant({W(c, o, 2, 2)}) * ops.tanh({y}.mean()), stride=2)",
    "ops.conv_transpose2d({x}, {W(c, c, 3, 3)}, {maybe(C(c))}, 1, 1); {a} + {y}",
    "ops.conv_transpose2d({x}, {W(c, o, 2, 2)}, {maybe(C(o))}, 2); {a} * {a}.mean(1, True)",
    "{conv(x, 18)}; ops.deform_conv2d({y}, {a}, {W(o, c, 3, 3)}, {maybe(C(o))}, padding=1)",
    "ops.roi_align({x}, [ops.constant([[5., 18, 42, 67], [-35, 7, 149, 27]]) * 0.0625],"
    " {per(1, 3)}, {pick(1, 0.5)}, {pick(-1, 2)}, {flag()})",
)
