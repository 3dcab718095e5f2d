"""What generated modules hold, and what they import."""

import importlib
import pickle
from pathlib import Path

import pytest
import tensorwire as tw
from google.protobuf import json_format
from pb2_support import googles, protoc, run_python
from tensorwire.protobuf import any_pb2, descriptor_pb2, timestamp_pb2
from tensorwire.tfserving import tensor_pb2

HEAD = 'syntax = "proto3";\n'
SHAPE = "tensorflow/core/framework/tensor_shape.proto"
USER_OF_SHAPE = {"user.proto": f'{HEAD}import "{SHAPE}"; message User {{ tensorflow.TensorShapeProto x = 1; }}'}
STORED = Path(__file__).parent / "stored_v1"

USE_OF_THE_SAMPLES = """
    sys.path.insert(0, sys.argv[1])
    import datetime, pickle, tensorwire as tw
    from shop import line_item_pb2, order_pb2, order_pb2_grpc
    import awkward_pb2_grpc
    order = order_pb2.Order(items=[{"name": "hat"}], placed=datetime.datetime(2001, 2, 3), extras={"a": [1]})
    order.photos["front"].CopyFrom(tw.tfserving.make_tensor_proto(1.5))
    order.gift.Pack(order_pb2.Item(name="pin"))
    order.changed.FromJsonString("placed.seconds,items")
    assert order.changed.IsValidForDescriptor(order.DESCRIPTOR)
    order.items[0].Extensions[line_item_pb2.note] = "red"
    order = pickle.loads(pickle.dumps(order))
    assert order.items[0].Extensions[order_pb2.note] == "red" and order_pb2.NOTE_FIELD_NUMBER == 100
    assert order_pb2.Item is line_item_pb2.Item and order.items[0].size == order_pb2.LARGE
    assert order_pb2_grpc.ShopServicer.Place.__doc__ == "Returns the order with its id."
    print(order.placed.ToJsonString(), order.extras["a"][0], order.gift.TypeName(), order.photos["front"].float_val)
"""
PRINTED = "2001-02-03T00:00:00Z 1.0 shop.Item [1.5]\n"


def test_generating_and_using_need_neither_protoc_nor_protobuf(project):
    without = ["google", "grpc_tools", "tensorflow"]
    command = "from tensorwire._cli import main; sys.exit(main(sys.argv[1:]))"
    run_python(command, "generate", "-oout", "-I", project.samples, project.samples, without=[*without, "grpc"])
    assert run_python(USE_OF_THE_SAMPLES, "out", without=without) == PRINTED


def test_what_the_first_generator_wrote_still_works():
    """`stored_v1` is never generated again."""
    assert run_python(USE_OF_THE_SAMPLES, STORED) == PRINTED


def test_imports_give_the_bundled_classes(project):
    project.generate_samples()
    order = project.load("shop.order_pb2").Order()
    assert type(order.photos["a"]) is tensor_pb2.TensorProto
    assert (type(order.placed), type(order.gift)) == (timestamp_pb2.Timestamp, any_pb2.Any)
    assert order.DESCRIPTOR.fields_by_name["placed"].message_type is timestamp_pb2.Timestamp.DESCRIPTOR
    assert tw.pb2.message_class(order.DESCRIPTOR) is type(order)
    order.gift.Pack(project.load("shop.line_item_pb2").Item(name="pin"))
    assert json_format.MessageToDict(order, descriptor_pool=order.DESCRIPTOR.file.pool)["gift"]["name"] == "pin"


@pytest.mark.parametrize(
    ("path", "name", "home"),
    [
        ("onnx/onnx.proto", "onnx.TensorProto", "onnx.onnx_ml_pb2"),
        ("onnx/onnx-ml.proto", "onnx.ModelProto", "onnx.onnx_ml_pb2"),
        ("tensorflow_serving/apis/predict.proto", "tensorflow.serving.PredictRequest", "tfserving.predict_pb2"),
        ("grpc_predict_v2.proto", "inference.ModelInferRequest", "kserve.grpc_service_pb2"),
        ("MIL.proto", "CoreML.Specification.MILSpec.Program", "coreml.MIL_pb2"),
        ("inference.proto", "mmdeploy.Tensor", "mmdeploy.inference_pb2"),
    ],
)
def test_upstream_paths(project, path, name, home):
    assert project.generate({"user.proto": f'{HEAD}import "{path}"; message User {{ {name} x = 1; }}'}) == ""
    user = project.load("user_pb2").User()
    assert type(user.x) is getattr(importlib.import_module(f"tensorwire.{home}"), name.rpartition(".")[2])
    assert user.DESCRIPTOR.fields[0].message_type.full_name == name


@pytest.mark.parametrize("named", ["user.proto", "protos"])
def test_a_copy_of_a_bundled_file_gives_the_bundled_classes(project, named):
    project.write(
        {**USER_OF_SHAPE, SHAPE: HEAD + "package tensorflow; message TensorShapeProto { bool unknown_rank = 3; }"}
    )
    assert project.run("-I", "protos", named) == ""
    shape = type(tensor_pb2.TensorProto().tensor_shape)
    assert type(project.load("user_pb2").User().x) is shape
    if named == "protos":
        code = "from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto as T; print(T.__module__)"
        assert run_without_tensorflow(project, code) == f"{shape.__module__}\n"


def test_a_copy_that_has_more_is_used_once_it_is_named(project):
    project.write({SHAPE: HEAD + "package tensorflow; message TensorShapeProto { bool mine = 9; }"})
    said = project.generate(USER_OF_SHAPE)
    assert "generate it too: tensorwire.tfserving.tensor_shape_pb2 lacks tensorflow.TensorShapeProto.mine" in said
    assert b"from tensorflow.core.framework import tensor_shape_pb2" in project.written()["user_pb2.py"]
    assert project.run("-I", "protos", "protos") == ""
    code = "import user_pb2; print(user_pb2.User(x={'mine': True}).x.__module__)"
    assert run_without_tensorflow(project, code) == "tensorflow.core.framework.tensor_shape_pb2\n"


def run_without_tensorflow(project, code):
    (project.out / "tensorflow/__init__.py").touch()
    return run_python(code, cwd=project.out)


def test_a_copy_is_imported_if_the_bundled_file_lacks_a_type(project):
    project.write({SHAPE: HEAD + "package tensorflow; message Newer {}"})
    said = project.generate({"user.proto": f'{HEAD}import "{SHAPE}"; message User {{ tensorflow.Newer x = 1; }}'})
    assert "so generate it too: tensorwire.tfserving.tensor_shape_pb2 lacks tensorflow.Newer" in said
    assert b"from tensorflow.core.framework import tensor_shape_pb2" in project.written()["user_pb2.py"]


def test_a_file_that_only_shares_a_bundled_name_is_the_users_own(project):
    project.write({"predict.proto": HEAD + "package mine; message Ask { int32 x = 1; }"})
    project.generate({"user.proto": HEAD + 'import "predict.proto"; message User { mine.Ask ask = 1; }'})
    project.run("-I", "protos", "predict.proto")
    bundled = importlib.import_module("tensorwire.onnx.predict_pb2")
    assert bundled.DESCRIPTOR.package == "onnxruntime.server"
    assert json_format.MessageToDict(project.load("user_pb2").User(ask={"x": 1})) == {"ask": {"x": 1}}


def test_well_known_types_are_never_written(project):
    said = project.generate({"google/protobuf/empty.proto": HEAD + "package google.protobuf; message Empty {}"})
    assert "tensorwire.protobuf.empty_pb2 has it" in said and not project.out.exists()


def test_an_import_may_be_a_module_of_protocs(project):
    project.write(
        {
            "theirs/inner.proto": HEAD + 'import "google/protobuf/any.proto"; message In {google.protobuf.Any a = 1;}',
            "theirs/outer.proto": HEAD + 'import public "theirs/inner.proto";',
        }
    )
    project.out.mkdir()
    protoc(project.protos, project.out)
    imports = 'import public "theirs/outer.proto"; import "google/protobuf/any.proto";'
    project.generate({"user.proto": HEAD + imports + "message User { In in = 1; google.protobuf.Any own = 2; }"})
    code = """
        from google.protobuf.json_format import MessageToDict
        from tensorwire.protobuf.any_pb2 import Any
        from theirs.inner_pb2 import In
        import user_pb2
        user = user_pb2.User(**{"in": In()})
        assert type(user.own) is Any and user_pb2.In is In
        print(MessageToDict(user))
    """
    assert run_python(code, cwd="out") == "{'in': {}}\n"


def test_extensions_and_custom_options(project):
    project.generate_samples()
    pb2 = project.load("shop.line_item_pb2")
    item = json_format.ParseDict({"name": "hat", "[shop.note]": "red"}, pb2.Item())
    assert item.Extensions[pb2.note] == "red" and "note" in dir(pb2)
    options = pb2.Item.DESCRIPTOR.fields_by_name["weight"].GetOptions()
    assert tw.pb2.convert(options, descriptor_pb2.FieldOptions).Extensions[pb2.unit] == "kg"
    with pytest.raises(KeyError):
        options.Extensions[pb2.unit]


@pytest.mark.parametrize("edition", ["2023", "2024"])
def test_editions_by_way_of_a_descriptor_set(project, edition):
    schema = f"""edition = "{edition}"; package e{edition}; import "google/protobuf/timestamp.proto";
        option features.field_presence = IMPLICIT;
        message M {{
          int32 plain = 1;
          int32 tracked = 2 [features.field_presence = EXPLICIT];
          repeated int32 loose = 3 [features.repeated_field_encoding = EXPANDED];
          M inner = 4 [features.message_encoding = DELIMITED];
          google.protobuf.Timestamp at = 5;
          string unchecked = 6 [features.utf8_validation = NONE];
        }}"""
    project.write({f"e{edition}.proto": schema})
    project.describe("--include_imports", f"e{edition}.proto")
    assert project.run("--descriptor-set", "set.binpb") == ""
    cls = project.load(f"e{edition}_pb2").M
    fields = {"plain": 0, "tracked": 0, "loose": [1, 2], "inner": {"plain": 1}}
    wire = bytes.fromhex("1000 18011802 23080124")
    assert cls(**fields).SerializeToString() == googles(cls)(**fields).SerializeToString() == wire
    assert cls.FromString(b"\x32\x01\xff").unchecked == b"\xff"
    assert type(cls().at) is timestamp_pb2.Timestamp


def test_names_that_are_keywords(project):
    project.generate_samples()
    shapes, awkward = project.load("lambda.2d_pb2"), project.load("awkward_pb2")
    other = getattr(shapes, "class")(**{"from": {"x": 1}})
    message = awkward.Awkward(**{"from": "a"}, self=b"b", other=other, truth="True", none={})
    message = pickle.loads(pickle.dumps(message))
    assert (getattr(message, "from"), message.self, message.truth) == ("a", b"b", getattr(shapes, "True"))
    assert pickle.loads(pickle.dumps(getattr(message.other, "from"))).x == 1
    for name, text in project.written().items():
        compile(text, name, "exec")


def test_a_reloaded_module_keeps_its_classes_until_its_schema_changes(project):
    project.generate({"again.proto": HEAD + "message Again { int32 x = 1; }"})
    module = project.load("again_pb2")
    first, _ = module.Again, module.DESCRIPTOR
    assert importlib.reload(module).Again is first
    project.generate({"again.proto": HEAD + "message Again { string y = 1; }"})
    assert json_format.MessageToDict(importlib.reload(module).Again(y="a")) == {"y": "a"}
    assert module.DESCRIPTOR is module.Again.DESCRIPTOR.file is not first.DESCRIPTOR.file


def test_files_may_declare_one_name(project):
    for name in ("one", "other"):
        project.generate({f"{name}.proto": HEAD + f"message Same {{ int32 {name} = 1; }}"})
        assert json_format.MessageToDict(project.load(f"{name}_pb2").Same(**{name: 1})) == {name: 1}
