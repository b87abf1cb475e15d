"""Adding a graph's layers to a TensorRT network, one `network.add_*` call after another."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from trtdsl.arrays import Array, numpy_type
from trtdsl.backend import plugins
from trtdsl.backend.log import errors_logged, quote
from trtdsl.backend.release import Release
from trtdsl.compile.precision import working_type
from trtdsl.compile.profiles import Profile
from trtdsl.compile.shape_tensors import ShapeTensors
from trtdsl.errors import LayerError, TrtDslError
from trtdsl.graph.graph import Graph, without_collecting
from trtdsl.graph.op import ITensor
from trtdsl.graph.saving import fingerprint
from trtdsl.graph.size import Shape, Size, all_fixed
from trtdsl.graph.spec import FLOATS, DType, Precision, Spec, dims
from trtdsl.graph.tensor import Node, Tensor, node_of, spec_of
from trtdsl.ops.constants import Constant
from trtdsl.ops.suppression import Greedy


class NetworkLowering:
    """The `Lowering` that operators are given. It must outlive the build: it owns the weights."""

    inputs: Sequence[Spec]
    output: Spec
    float_type: DType

    def __init__(self, release: Release, net: Any, precision: Precision, profile: Profile) -> None:
        self.trt, self.net = release.trt, net
        self._release, self._precision = release, precision
        self._working_type: DType = "float32"
        self._needs_fp32 = False
        self.has_loop = False
        self.named_weights: dict[str, Array] = {}
        self._unnamed: list[tuple[Any, str]] = []
        self._plugin_data: list[Any] = []
        self._tensors: dict[Tensor, dict[str, ITensor]] = {}
        self._shapes = ShapeTensors(self, profile.bounds)

    @without_collecting()
    def add_graph(self, graph: Graph) -> None:
        self.has_loop = any(isinstance(node.op, Greedy) for node in graph.layers)
        for name, x in graph.inputs.items():
            dtype = self._release.port_type(x.dtype)
            tensor = self.net.add_input(name, self._release.dtype(dtype), dims(x.shape))
            for axis, size in enumerate(x.shape):
                if not isinstance(size, int):
                    tensor.set_dimension_name(axis, str(size))
            self._tensors[x] = {dtype: tensor}
            self._shapes.add_input(tensor, x.shape)
        for node in graph.layers:
            if not isinstance(node.op, Constant):  # each is made in the type that its reader needs
                self._add_node(node)
        for name, x in graph.outputs.items():
            tensor = self._value(x, dtype := self._release.port_type(x.dtype))
            if tensor.is_network_input or tensor.is_network_output:
                tensor = self.net.add_identity(tensor).get_output(0)
            tensor.name = name
            self.net.mark_output(tensor)
            if not self._release.capabilities.strong_typing:
                tensor.dtype = self._release.dtype(dtype)

    def hold_channels_last(self, ports: Sequence[str]) -> None:
        net, formats = self.net, {4: self.trt.TensorFormat.HWC8, 5: self.trt.TensorFormat.DHWC8}
        inputs = map(net.get_input, range(net.num_inputs))
        for tensor in (*inputs, *map(net.get_output, range(net.num_outputs))):
            if tensor.name in ports:
                tensor.allowed_formats = 1 << int(formats[len(tensor.shape)])

    def name_weights(self) -> None:
        """For a refit to find them by. Only weights that a layer has can be named."""
        for weights, name in self._unnamed:
            self.net.set_weights_name(weights, name)

    def structure(self, graph: Graph) -> str:
        """A digest of everything that a refit can't change."""
        arrays = [
            (a.shape, a.dtype.name, None if a.dtype.name in FLOATS else a.tobytes())
            for a in self.named_weights.values()
        ]
        return hashlib.sha256(repr((arrays, fingerprint(graph, False))).encode()).hexdigest()[:16]

    def _add_node(self, node: Node) -> None:
        self.inputs, self.output = [spec_of(x) for x in node.inputs], node.specs[0]
        self._working_type, self._needs_fp32 = (
            working_type(node, self._precision),
            node.op.needs_fp32,
        )
        floats = [spec.dtype for spec in (*self.inputs, self.output) if spec.dtype in FLOATS]
        self.float_type = self.carrier(floats[0] if floats else "float32")
        first_layer = self.net.num_layers
        with errors_logged() as errors:
            try:
                inputs = [self._value(x, self.carrier(x.dtype)) for x in node.inputs]
                for condition in node.conditions:
                    self._shapes.enforce(condition, f"the size doesn't suit the layer {node.name}")
                result = node.op.lower(self, *inputs)
                results = result if isinstance(result, list | tuple) else [result]
                self._finish_layers(first_layer, node.name)
                for x, tensor in zip(node.outputs, results, strict=True):
                    _check_shape(tensor, spec_of(x))
                    self._shapes.add_result(tensor, x.shape)
                    self._tensors[x] = {self._release.dtype_name(tensor.dtype): tensor}
            except (LayerError, AttributeError, TypeError, ValueError, RuntimeError) as error:
                cause = f" {error}" if isinstance(error, LayerError) or not errors else ""
                cause += quote(errors) if errors else ""
                raise TrtDslError(
                    f"TensorRT can't take the {node.op.kind} layer {node.name!r}.{cause}\n"
                    f"  at {node.source}"
                ) from error

    def _finish_layers(self, first: int, name: str) -> None:
        """The last layer takes the node's name, and those that serve it are numbered."""
        is_held = not self._release.capabilities.strong_typing and self._working_type == "float32"
        for index in range(first, last := self.net.num_layers):
            layer = self.net.get_layer(index)
            layer.name = name if index == last - 1 else f"{name}/{index - first}"
            if is_held and self._precision != "fp32":
                self._release.keep_in_fp32(layer, self.has_loop)

    def _value(self, x: Tensor, dtype: DType) -> ITensor:
        forms = self._tensors.setdefault(x, {})
        if dtype not in forms:
            if isinstance(op := node_of(x).op, Constant):
                value = op.value.astype(numpy_type(x.dtype))
                forms[dtype] = self.cast(self.constant(value, self._storable(dtype)), dtype)
            else:
                forms[dtype] = self.cast(next(iter(forms.values())), dtype)
        return forms[dtype]

    def carrier(self, dtype: DType) -> DType:
        if dtype == "float32" or (dtype in FLOATS and self._needs_fp32):
            return self._working_type if self._release.capabilities.strong_typing else "float32"
        return self._storable(dtype)

    def _storable(self, dtype: DType) -> DType:
        """TensorRT has uint8 only at the network's ends. FP16 holds every such value exactly."""
        if dtype == "uint8":
            return "float16" if self._release.capabilities.strong_typing else "float32"
        return cast(DType, self._release.port_type(dtype))

    def weights(self, array: Array | None) -> Any:
        return self.trt.Weights() if array is None else self._weights(array, self.float_type)

    def _weights(self, value: Any, dtype: DType) -> Any:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(numpy_type(dtype), order="C")
        if dtype == "float16" and (np.isinf(array) & np.isfinite(value)).any():
            raise LayerError(
                "Its weights overflow FP16. Keep it in FP32 with Network.with_precision, or build "
                "in another precision."
            )
        self.named_weights[name := f"w{len(self.named_weights)}"] = array
        self._unnamed.append((weights := self._release.weights(array), name))
        return weights

    def constant(self, value: Any, dtype: DType) -> ITensor:
        return self.net.add_constant(np.shape(value), self._weights(value, dtype)).get_output(0)

    def cast(self, x: ITensor, dtype: DType) -> ITensor:
        current = self._release.dtype_name(x.dtype)
        if current == dtype:
            return x
        if "uint8" in (current, dtype) and not {"float16", "float32"} & {current, dtype}:
            x = self.cast(x, self._storable("uint8"))
        return self.net.add_cast(x, self._release.dtype(dtype)).get_output(0)

    def sizes(self, sizes: Sequence[Size]) -> ITensor:
        return self._shapes.vector(sizes)

    def reshape(self, x: ITensor, shape: Shape) -> ITensor:
        layer = self.net.add_shuffle(x)
        if all_fixed(shape):
            layer.reshape_dims = shape
        else:
            layer.set_input(1, self.sizes(shape))
        return layer.get_output(0)

    def slice(self, x: ITensor, start: Shape, shape: Shape, step: Shape) -> Any:
        parts = (start, shape, step)
        layer = self.net.add_slice(x, *(p if all_fixed(p) else [0] * len(p) for p in parts))
        for index, part in enumerate(parts, 1):
            if not all_fixed(part):
                layer.set_input(index, self.sizes(part))
        return layer

    def arange(self, count: Size) -> ITensor:
        if isinstance(count, int):
            return self.constant(np.arange(count), self.carrier("int64"))
        inputs = self.sizes([count]), self.constant(0, "int32"), self.constant([1], "int32")
        layer = self._release.add_arange(self.net)
        for index, tensor in enumerate(inputs):
            layer.set_input(index, tensor)
        return self.cast(layer.get_output(0), self.carrier("int64"))

    def normalise(
        self, x: ITensor, scale: Array, shift: Array, axes: int, groups: int, eps: float
    ) -> ITensor:
        add, is_per_channel = self._release.add_normalization(self.net)
        affine = [self.constant(part, self.float_type) for part in (scale, shift)]
        is_fused = is_per_channel or groups == 1
        neutral = (1, groups) + (1,) * (scale.ndim - 2)
        given = (
            affine
            if is_fused
            else [self.constant(f(neutral), self.float_type) for f in (np.ones, np.zeros)]
        )
        layer = add(x, *given, axes)
        layer.epsilon, layer.num_groups = eps, groups
        y = layer.get_output(0)
        for operation, operand in zip(("PROD", "SUM"), () if is_fused else affine, strict=False):
            y = self.net.add_elementwise(
                y, operand, getattr(self.trt.ElementWiseOperation, operation)
            ).get_output(0)
        return y

    def through_int8(self, x: ITensor, scales: Array, axis: int) -> ITensor:
        scale = self.constant(scales, self.float_type)
        pair = self._release.add_int8_pair(self.net, x, scale)
        for layer in pair:
            layer.axis = axis  # which TensorRT 8 wants even with one scale
        return pair[1].get_output(0)

    def plugin(
        self, name: str, version: str, namespace: str, fields: dict[str, Any], xs: Sequence[ITensor]
    ) -> Any:
        creator = plugins.find_creator(self._release, name, version, namespace)
        made = plugins.make_plugin(self._release, creator, fields, self._plugin_data)
        return plugins.add_plugin(self._release, self.net, creator, made, xs)


def _check_shape(tensor: ITensor, spec: Spec) -> None:
    theirs, ours = tuple(tensor.shape), dims(spec.shape)
    if len(theirs) != len(ours) or any(
        a != b and -1 not in (a, b) for a, b in zip(theirs, ours, strict=True)
    ):
        raise LayerError(f"It gives the shape {theirs}, where {spec} was expected.")
