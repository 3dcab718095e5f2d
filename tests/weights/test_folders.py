"""A path inside a model never leaves the model's folder."""

import json
import os

import pytest
import tensorwire as tw
from codec.arrays import assert_same
from weights.models import VALUES, blob_file, blob_value, const, external, graph, program, save


class Onnx:
    package, data, reference = tw.onnx, VALUES.tobytes(), staticmethod(external)

    @staticmethod
    def write(path, location):
        return save(path, graph([external(location)]))


class CoreMl:
    package, data, reference = tw.coreml, blob_file(), staticmethod(blob_value)

    @staticmethod
    def write(path, location):
        path.write_bytes(program(main=const("w", blob_value(f"@model_path/{location}"))))
        return path


def load_model(kind, folder, location):
    return kind.package.load_weights(kind.write(folder / "model", location))["w"]


def load_lone(kind, folder, location):
    return kind.package.decode_tensor(kind.reference(location), folder=folder)


@pytest.fixture(params=[Onnx, CoreMl])
def kind(request):
    return request.param


@pytest.fixture
def folder(kind, tmp_path):
    for path in ("model/sub/data", "model/a..b", "secret", "model-2/secret"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(kind.data)
    for link, target in (("inner", "sub/data"), ("outer", "../secret"), ("up", ".."), ("twin", "../model-2/secret")):
        (tmp_path / "model" / link).symlink_to(target)
    return tmp_path / "model"


@pytest.mark.parametrize("load", [load_model, load_lone])
def test_paths_that_stay_inside(kind, load, folder):
    for location in ("sub/data", "./sub//data", "sub/../a..b", "inner"):
        assert_same(load(kind, folder, location), VALUES)


@pytest.mark.parametrize("load", [load_model, load_lone])
def test_paths_that_leave(kind, load, folder):
    for location in ("../secret", "sub/../../secret", str(folder.parent / "secret"), "outer", "up/secret", "twin"):
        with pytest.raises(tw.DecodeError, match="outside the model's folder"):
            load(kind, folder, location)


@pytest.mark.parametrize("load", [load_model, load_lone])
def test_paths_that_are_not_files(kind, load, folder):
    os.mkfifo(folder / "pipe")
    for location in ("", ".", "a\0b", "sub", "pipe"):
        with pytest.raises(tw.DecodeError, match=r"not (name a|a regular) file"):
            load(kind, folder, location)


def test_a_model_in_the_working_directory(kind, folder, monkeypatch):
    monkeypatch.chdir(folder)
    kind.write(folder / "model", "sub/data")
    assert_same(kind.package.load_weights("model")["w"], VALUES)
    assert_same(load_lone(kind, "", "sub/data"), VALUES)


def move_to_store(folder, store):
    """Replace each file by a link into `store`."""
    store.mkdir()
    for index, path in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        path.rename(store / f"{index:064x}")
        path.symlink_to(os.path.relpath(store / f"{index:064x}", path.parent))


@pytest.mark.parametrize("shared_store", [False, True])
def test_the_hugging_face_cache(kind, shared_store, tmp_path):
    repository = tmp_path / "hub/models--owner--name"
    folder = repository / "snapshots/0123/sub"
    folder.mkdir(parents=True)
    (folder / "data").write_bytes(kind.data)
    kind.write(folder / "model", "data")
    move_to_store(folder, repository / "blobs")
    if shared_store:
        for index, blob in enumerate(list((repository / "blobs").iterdir())):
            (tmp_path / f"hub/blobs/{index}").mkdir(parents=True)
            blob.symlink_to(blob.rename(tmp_path / f"hub/blobs/{index}/{blob.name}"))
    assert_same(kind.package.load_weights(folder / "model")["w"], VALUES)
    assert_same(load_lone(kind, folder, "data"), VALUES)

    (tmp_path / "hub/other").write_bytes(kind.data)
    (folder / "other").symlink_to(tmp_path / "hub/other")
    with pytest.raises(tw.DecodeError, match="outside the model's folder"):
        load_lone(kind, folder, "other")


def manifest(path):
    return json.dumps({"rootModelIdentifier": "id", "itemInfoEntries": {"id": {"path": path}}})


def test_a_package_whose_files_are_all_links_into_one_store(tmp_path):
    package = tmp_path / "m.mlpackage"
    (package / "Data").mkdir(parents=True)
    (package / "Data/blob").write_bytes(CoreMl.data)
    CoreMl.write(package / "Data/model", "blob")
    (package / "Manifest.json").write_text(manifest("model"), encoding="utf-8-sig")
    move_to_store(package, tmp_path / "store")
    assert_same(tw.coreml.load_weights(package)["w"], VALUES)


def test_a_manifest_cannot_name_a_model_elsewhere(tmp_path):
    (tmp_path / "m.mlpackage").mkdir()
    (tmp_path / "other").write_bytes(program())
    for path in ("../../other", str(tmp_path / "other")):
        (tmp_path / "m.mlpackage/Manifest.json").write_text(manifest(path))
        with pytest.raises(tw.DecodeError, match=r"Manifest\.json: .* outside the model's folder"):
            tw.coreml.load_weights(tmp_path / "m.mlpackage")
