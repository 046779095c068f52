"""ONNX Runtime and OpenVINO, each as a function from a model to a function of its inputs."""

import functools
import os
from pathlib import Path

import numpy as np

from bench.rotation import in_turn


def has_flag(*flags: str) -> bool:
    """Whether the processor has any of them."""
    return not {*flags}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def would_saturate() -> bool:
    """Then the engines' int8 weights may have only 7 bits."""
    return not has_flag("avx512_vnni", "avx_vnni", "asimd")


@functools.cache
def _onnxruntime_options():
    import onnxruntime

    # A model's layers share one pool of threads, so these sessions do too.
    onnxruntime.capi._pybind_state.set_global_thread_pool_sizes(len(os.sched_getaffinity(0)), 1)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    return options


def onnxruntime(model):
    from onnxruntime import InferenceSession

    session = InferenceSession(model, _onnxruntime_options(), ["CPUExecutionProvider"])
    return functools.partial(session.run, None)


@functools.cache
def _openvino_core():
    from openvino import Core

    return Core()


def read_for_openvino(model: bytes):
    return _openvino_core().read_model(model)


def openvino(model, precision="f32"):
    """`precision` is that of whatever is not quantized."""
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    model = read_for_openvino(model) if isinstance(model, bytes) else model
    request = _openvino_core().compile_model(model, "CPU", settings).create_infer_request()
    return functools.partial(request.infer, share_inputs=True, share_outputs=True)


def chain(nodes, x, constants):
    """A model of float32 `x`. A node is (operator, inputs, attributes), and no inputs means the
    result of the node before."""
    from onnx import TensorProto, helper, numpy_helper

    made = [
        helper.make_node(name, inputs or [f"v{i - 1}"], [f"v{i}"], domain=domain, **attributes)
        for i, (operator, inputs, attributes) in enumerate(nodes)
        for domain, _, name in [operator.rpartition(".")]
    ]
    ends = ("x", x.shape), (made[-1].output[0], None)
    inputs, outputs = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ends)
    held = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(made, "row", inputs, outputs, held)
    domains = {"": 20} | {node.domain: 1 for node in made if node.domain}
    opsets = [helper.make_opsetid(*domain) for domain in domains.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return model.SerializeToString()


def rotating(engine, nodes, x, weights, bias):
    """A model for each weight, which holds it as the constant `w`, beside `b`."""
    # OpenVINO would share equal constants.
    distinct = (np.ascontiguousarray(w) + np.float32(i * 1e-6) for i, w in enumerate(weights))
    models = [engine(chain(nodes, x, {"w": weight, "b": bias})) for weight in distinct]
    feeds = {"x": x}
    return in_turn(lambda model: model(feeds), models)
