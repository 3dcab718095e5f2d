"""The generated modules: that they are current, import alone, and live beside other runtimes."""

import pickle
import runpy
from importlib import import_module
from pathlib import Path

import pytest
from pb2_support import run_python

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "tensorwire"
MODULES = [f"tensorwire.{path.parent.name}.{path.stem}" for path in sorted(PACKAGE.glob("*/*_pb2.py"))]


def test_generated_files_are_current():
    generated = runpy.run_path(str(ROOT / "scripts" / "bundle_schemas.py"))["generate"]()
    committed = PACKAGE.glob("*/*_pb2*.py*")
    assert generated == {path.relative_to(PACKAGE.parent): path.read_text(encoding="utf-8") for path in committed}


def test_modules_hold_what_their_descriptors_list():
    assert len(MODULES) > 30
    for module in map(import_module, MODULES):
        for name, descriptor in module.DESCRIPTOR.message_types_by_name.items():
            cls = getattr(module, name)
            assert (cls.DESCRIPTOR, cls.__module__) == (descriptor, module.__name__)
        for name, descriptor in module.DESCRIPTOR.enum_types_by_name.items():
            assert [getattr(module, value.name) for value in descriptor.values] == getattr(module, name).values()
    assert import_module("tensorwire.tfserving.error_codes_pb2").NOT_FOUND == 5


def test_the_well_known_types_keep_their_names_among_tfservings_modules():
    from tensorwire.protobuf import any_pb2, wrappers_pb2
    from tensorwire.tfserving.any_pb2 import Any

    assert Any is any_pb2.Any and import_module("tensorwire.tfserving").wrappers_pb2 is wrappers_pb2
    stored = b"ctensorwire.tfserving.wrappers_pb2\nInt64Value\n)R}Vserialized\nC\x02\x08\x07sb."
    assert pickle.loads(stored) == wrappers_pb2.Int64Value(value=7)


def test_the_pool_has_tfservings_types_whichever_modules_were_imported():
    code = """
        from tensorwire.tfserving import any_pb2
        print(any_pb2.DESCRIPTOR.pool.FindMessageTypeByName("tensorflow.Example").name)
    """
    assert run_python(code) == "Example\n"


def test_importing_needs_neither_numpy_nor_protobuf():
    code = "[__import__(name) for name in sys.argv[1:]]; print({'numpy', 'google.protobuf', 'grpc'} & {*sys.modules})"
    assert run_python(code, *MODULES) == "set()\n"


def test_everything_but_reflection_works_without_protobuf():
    printed = run_python(
        """
        import pickle, pytest, tensorwire as tw
        from tensorwire.tfserving import any_pb2, make_ndarray, make_tensor_proto, prediction_service_pb2_grpc
        tensor, packed = make_tensor_proto(1.5), any_pb2.Any()
        packed.Pack(tensor)
        assert packed.Is(tensor.DESCRIPTOR) and make_ndarray(pickle.loads(pickle.dumps(tensor))) == 1.5
        with pytest.raises(tw.DecodeError):
            packed.ParseFromString(b"\\xff")
        with pytest.raises(AttributeError, match="pip install protobuf"):
            tensor.DESCRIPTOR.GetOptions()
        with pytest.raises(ImportError, match="pip install protobuf"):
            tw.pb2.install("json.tool")
        print(tensor, [field.name for field, _ in tensor.ListFields()])
        """,
        without=["google", "onnx", "tensorflow"],
    )
    assert printed == "dtype: DT_FLOAT\ntensor_shape {\n}\nfloat_val: 1.5\n ['dtype', 'tensor_shape', 'float_val']\n"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("backend", ["upb", "python"])
def test_either_import_order_beside_onnx(order, backend, monkeypatch):
    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", backend)
    code = """
        from importlib import import_module
        from google.protobuf.json_format import MessageToJson
        nodes = []
        for name in sys.argv[1:]:
            nodes.append(import_module(name).NodeProto(name="n", input=["a"]))
            print(MessageToJson(nodes[-1], indent=None))
        assert nodes[0] == nodes[1] or nodes[1] == nodes[0]
    """
    printed = run_python(code, *["onnx", "tensorwire.onnx.onnx_ml_pb2"][::order])
    assert printed == '{"input": ["a"], "name": "n"}\n' * 2
