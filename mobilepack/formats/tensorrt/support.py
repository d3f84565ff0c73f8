"""What each TensorRT release's ONNX parser takes. From the operator tables and changelog of onnx-tensorrt."""

from onnx import NodeProto, TensorProto

from mobilepack.formats.tensorrt.graph import Graph, Unsupported, attributes, operand
from mobilepack.formats.tensorrt.releases import Release, Version

# Loop, If and Scan are left out on purpose: TensorRT takes them only when shapes do not change between
# turns or branches, which post-processing never keeps to.
_ADDED: dict[Version, str] = {
    (6, 0): """Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Clip
        Concat Conv ConvTranspose Cos Cosh DepthToSpace Div Elu Exp Flatten Floor Gather Gemm GlobalAveragePool
        GlobalMaxPool HardSigmoid Identity InstanceNormalization LRN LeakyRelu Log LogSoftmax MatMul Max MaxPool
        Mean Min Mul Neg PRelu Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Selu Sigmoid Sin Sinh Slice
        Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu TopK
        Transpose Unsqueeze""",
    (
        7,
        0,
    ): "And Cast ConstantOfShape Equal Erf Expand GRU Greater LSTM Less Not Or RNN Range Shape Size Tile Where",
    (8, 0): """Celu CumSum DequantizeLinear EyeLike GatherElements GlobalLpPool GreaterOrEqual LessOrEqual
        LpNormalization LpPool QuantizeLinear ReverseSequence""",
    (8, 2): "Einsum GatherND IsNaN Round ScatterElements ScatterND Sign",
    (8, 4): "Shrink Xor",
    (
        8,
        5,
    ): "GridSample HardSwish MeanVarianceNormalization Mod NonMaxSuppression NonZero OneHot RoiAlign Trilu",
    (8, 6): "LayerNormalization",
}
SINCE = {op: version for version, ops in _ADDED.items() for op in ops.split()}
_MOST_TOP_K = 3840
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_ON_FLOATS_ONLY = ("Arg", "Reduce", "TopK", "CumSum", "Pow", "Clip", "MatMul", "Relu")
_CONSTANT_OPERANDS = {"BatchNormalization": (1, 2, 3, 4), "InstanceNormalization": (1, 2), "CumSum": (1,)}


def has(release: Release, op: str) -> bool:
    return op in SINCE and SINCE[op] <= release.version


def check(node: NodeProto, graph: Graph, release: Release) -> None:
    """Raise Unsupported if the release's parser would refuse the node."""
    op, settings = node.op_type, attributes(node)
    if node.domain or not has(release, op):
        raise Unsupported("needs TensorRT {}.{}".format(*SINCE[op]) if op in SINCE else "is not supported")
    tensors = [name for name in (*node.input, *node.output) if name and name not in graph.weights]
    _check_types(node, tensors, graph, release)
    constants = _CONSTANT_OPERANDS.get(op, ())
    if op in ("Conv", "ConvTranspose") and release.version < (8, 5):
        constants = (1, 2)
    for name in filter(None, (operand(node, index) for index in constants)):
        graph.value(name)
    if op == "TopK" and graph.value(node.input[1]).item() > _MOST_TOP_K:
        raise Unsupported(f"keeps more than {_MOST_TOP_K} values")
    if op.endswith("Pool") and (len(node.output) > 1 or set(settings.get("dilations", [1])) != {1}):
        raise Unsupported("has dilations, or gives indices")
    if op.startswith("Scatter") and settings.get("reduction", "none") != "none":
        raise Unsupported("has a reduction")
    if op == "Pad" and release.version < (8, 2):
        pads, fill = graph.value(node.input[1]).reshape(2, -1), operand(node, 2)
        if (
            settings.get("mode", "constant") != "constant"
            or (fill and graph.value(fill))
            or pads[:, :-2].any()
        ):
            raise Unsupported("pads with other than zeros, or other than the last two axes")
    if release.implicit_batch:
        _check_oldest(node, graph)


def _check_types(node: NodeProto, tensors: list[str], graph: Graph, release: Release) -> None:
    allowed: set[int] = set(_FLOATS)
    if not release.implicit_batch:
        allowed |= {TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL}
    if release.version >= (8, 0):
        allowed |= {TensorProto.DOUBLE, *([TensorProto.INT8] if node.op_type.endswith("Linear") else [])}
    needs_floats = node.op_type.startswith(_ON_FLOATS_ONLY) and release.version < (10, 0)
    if needs_floats and graph.element(node.input[0]) not in (*_FLOATS, TensorProto.DOUBLE):
        raise Unsupported("works on integers")
    for name in tensors:
        if (element := graph.element(name)) not in allowed:
            raise Unsupported(f"works on {TensorProto.DataType.Name(element).lower()} values")


def _check_oldest(node: NodeProto, graph: Graph) -> None:
    op = node.op_type
    if (op.startswith("Conv") or op.endswith("Pool")) and graph.rank(node.input[0]) < 4:
        raise Unsupported("works along one axis only")
    data = {"Concat": node.input, "Gather": node.input[:1]}.get(op, ())
    if any(name in graph.weights for name in data):
        raise Unsupported("takes a constant as its data")
