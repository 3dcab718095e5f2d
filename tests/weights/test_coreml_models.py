"""`tw.coreml.load_weights`, against packages that coremltools writes and reads."""

import coremltools as ct
import coremltools.optimize.coreml as optimize
import ml_dtypes
import numpy as np
import pytest
import tensorwire as tw
from codec.arrays import assert_same, sample
from codec.wire import field
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto import load
from coremltools.libmilstoragepython import _BlobStorageWriter
from coremltools.proto import Model_pb2
from tensorwire.coreml import decode_tensor, encode_tensor, load_weights
from weights.models import LFS_POINTER, VALUES, blob_file, blob_value, const, mlmodel, program

WEIGHT = np.random.default_rng(0).standard_normal((33, 65)).astype(np.float32)


def convert(target, weight=WEIGHT):
    @mb.program([mb.TensorSpec((1, 65))], opset_version=target)
    def network(x):
        return mb.softmax(x=mb.linear(x=x, weight=mb.const(val=weight, name="weight")))

    return ct.convert(network, minimum_deployment_target=target, skip_model_load=True)


def read_with_coremltools(package):
    model = ct.models.MLModel(str(package), skip_model_load=True)
    context, values = load.TranscriptionContext(model.weights_dir), {}
    function = model.get_spec().mlProgram.functions["main"]
    for operation in function.block_specializations[function.opset].operations:
        name = operation.outputs[0].name
        held = {key: value for key, value in operation.attributes.items() if key != "name"}
        held |= {key: item.arguments[0].value for key, item in operation.inputs.items() if not item.arguments[0].name}
        for key, value in held.items():
            values[name if operation.type == "const" else f"{name}/{key}"] = load._load_value(context, value)
    return values


def palettize(bits):
    config = optimize.OpPalettizerConfig(mode="uniform", nbits=bits)
    return lambda model: optimize.palettize_weights(model, optimize.OptimizationConfig(config))


def quantize(dtype):
    config = optimize.OpLinearQuantizerConfig(mode="linear", dtype=dtype)
    return lambda model: optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config))


@pytest.mark.parametrize(
    ("target", "compress", "part", "dtype"),
    [
        (ct.target.iOS16, lambda model: model, "", "float16"),
        (ct.target.iOS16, palettize(4), "/indices", "uint8"),
        (ct.target.iOS16, quantize("int8"), "/quantized_data", "int8"),
        (ct.target.iOS18, palettize(2), "/indices", "uint2"),
        (ct.target.iOS18, palettize(3), "/indices", "uint8"),
        (ct.target.iOS18, palettize(4), "/indices", "uint4"),
        (ct.target.iOS18, palettize(6), "/indices", "uint8"),
        (ct.target.iOS18, quantize("int4"), "/data", "int4"),
        (ct.target.iOS18, quantize("uint8"), "/data", "uint8"),
        *[(ct.target.iOS18, palettize(1), "/indices", "uint1")] * hasattr(ml_dtypes, "uint1"),
    ],
)
def test_packages_that_coremltools_writes(target, compress, part, dtype, tmp_path):
    package = tmp_path / "m.mlpackage"
    compress(convert(target)).save(str(package))
    expected = read_with_coremltools(package)
    for path in (package, package / "Data/com.apple.CoreML/model.mlmodel"):
        weights = load_weights(path)
        assert weights.keys() == expected.keys()
        for name, value in expected.items():
            if isinstance(value, str):
                assert weights[name].tolist() == value.encode()
            else:
                assert weights[name].astype(float).tolist() == np.asarray(value, float).tolist()
        name, largest = max(weights.items(), key=lambda item: item[1].size)
        assert name.endswith(part) and largest.dtype.name == dtype and not largest.flags.writeable


def test_each_function_of_a_merged_package(tmp_path):
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, weight in (("first", WEIGHT), ("second", -WEIGHT)):
        convert(ct.target.iOS18, weight).save(str(tmp_path / f"{name}.mlpackage"))
        descriptor.add_function(str(tmp_path / f"{name}.mlpackage"), "main", name)
    descriptor.default_function_name = "first"
    ct.utils.save_multifunction(descriptor, str(tmp_path / "both.mlpackage"))
    weights = load_weights(tmp_path / "both.mlpackage")
    assert_same(weights["first/weight_to_fp16"], WEIGHT.astype(np.float16))
    assert_same(weights["second/weight_to_fp16"], -WEIGHT.astype(np.float16))


def test_nested_blocks_and_repeated_names(tmp_path):
    def holding(value, name="w"):
        return const(name, encode_tensor(value))

    def nest(*blocks):
        return field(3, field(1, "cond") + b"".join(field(4, block) for block in blocks))

    labels = const("labels", field(2, field(2, b"")) + field(3, field(3, b"")))
    main = nest(holding(1), nest(holding(2) + holding(3, "inner"))) + holding(0) + labels
    (tmp_path / "m").write_bytes(program(other=holding(4), main=main))
    assert dict(load_weights(tmp_path / "m")) == {"w": 0, "main/w": 1, "main/w#2": 2, "inner": 3, "other/w": 4}
    for _ in range(101):
        main = nest(main)
    (tmp_path / "deep").write_bytes(program(main=main))
    with pytest.raises(tw.DecodeError, match="deeper than 100"):
        load_weights(tmp_path / "deep")


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32"])
def test_a_lone_value_decodes_with_either_folder(name, tmp_path):
    (tmp_path / "weights").mkdir()
    array, writer = sample(name, (13,)), _BlobStorageWriter(str(tmp_path / "weights/weight.bin"))
    writer.write_uint8_data(np.zeros(70, np.uint8))
    offset = getattr(writer, f"write_{name.replace('float32', 'float')}_data")(array)
    del writer
    value = encode_tensor(array) + field(5, field(1, "@model_path/weights/weight.bin") + field(2, offset))
    for folder in (tmp_path, tmp_path / "weights"):
        assert_same(decode_tensor(value, folder=folder, copy=False, aligned=True), array)


def test_old_blobs_may_hold_anything_as_their_padding(tmp_path):
    assert_same(load_weights(mlmodel(tmp_path, blob_value(), blob_file(padding=99)))["w"], VALUES)


@pytest.mark.parametrize(
    ("value", "blob", "cause"),
    [
        (blob_value(), blob_file()[:-1], "truncated.*the blob's data"),
        (blob_value(), blob_file()[:100], "truncated.*the blob's metadata"),
        (blob_value(), b"", "truncated.*the header"),
        (blob_value(), LFS_POINTER, "Git LFS pointer"),
        (blob_value(), blob_file(version=3), "version 3"),
        (blob_value(offset=0), blob_file(), "no blob starts at offset 0"),
        (blob_value(offset=2**64 - 1), blob_file(), "past the end"),
        (blob_value(), blob_file(start=2**64 - 1), "past the end"),
        (blob_value(), blob_file(start=64), "offset 64 for its data"),
        (blob_value(), blob_file(size=8), "needs 12 bytes of blob, got 8"),
        (blob_value(), blob_file(code=14), "dtype float32, but the blob at offset 64 has int32"),
        (blob_value(), blob_file(code=0), "unknown dtype 0"),
        (blob_value(dtype="int4"), blob_file(bytes(2), code=8), "leaves 4 bits of padding, but its blob has 0"),
    ],
    ids=range(13),
)
def test_bad_blobs(value, blob, cause, tmp_path):
    with pytest.raises(tw.DecodeError, match=f'model.mlmodel: tensor "w": .*weight.bin: .*{cause}'):
        load_weights(mlmodel(tmp_path, value, blob))


def test_other_models_are_refused_by_their_kind(tmp_path):
    for kind in Model_pb2.Model.DESCRIPTOR.oneofs_by_name["Type"].fields:
        if kind.name != "mlProgram":
            (tmp_path / "m.mlmodel").write_bytes(Model_pb2.Model(**{kind.name: {}}).SerializeToString())
            with pytest.raises(tw.DecodeError, match=f"m.mlmodel: the model's kind is {kind.name},"):
                load_weights(tmp_path / "m.mlmodel")


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (None, "no Manifest.json"),
        (b'{"itemInfo', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "no path"),
        (b'{"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": 1}}}', "no path"),
        (LFS_POINTER, "Git LFS pointer"),
    ],
    ids=range(6),
)
def test_bad_manifests(manifest, cause, tmp_path):
    if manifest:
        (tmp_path / "Manifest.json").write_bytes(manifest)
    with pytest.raises(tw.DecodeError, match=cause):
        load_weights(tmp_path)
