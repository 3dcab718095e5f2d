"""Files that are not served say what to do instead. tests/pytorch has those that torch itself writes."""

import gzip
import io
import pickle
import subprocess
import sys
import zipfile

import pytest
import tensorwire as tw
from hosting.support import write


def archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as zipped:
        for name in names:
            zipped.writestr(name, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "advice"),
    [
        ("model.pkl", pickle.dumps([], protocol=0), "a pickle, which is never loaded.*serve app.py:predict"),
        ("model.bin", pickle.dumps([]), "a pickle, which is never loaded"),
        ("model.joblib", gzip.compress(pickle.dumps([]), mtime=0), "a pickle, which is never loaded"),
        ("pytorch_model.bin", archive("archive/data.pkl"), "a state dict or a module.*torch_model"),
        ("model.safetensors", b"\2\0\0\0\0\0\0\0{}", "weights without the model's code.*torch_model"),
        ("model.mar", archive("MAR-INF/MANIFEST.json"), "a TorchServe archive"),
        ("model.pt2", archive("model/archive_format")[:-30], "damaged or cut short"),
        ("model.pt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_or_its_folder_is_refused_with_advice(tmp_path, name, contents, advice):
    write(tmp_path / "config.json", "{}")
    for path in (write(tmp_path / name, contents), tmp_path):
        with pytest.raises(ValueError, match=advice):
            tw.load_model(path)


def test_torch_is_imported_only_for_a_file_that_needs_it(tmp_path):
    write(tmp_path / "torch.py", "raise SystemExit('torch was imported')")
    write(tmp_path / "model.pt", archive("model/data.pkl", "model/constants.pkl"))
    program = """
import tensorwire as tw
tw.to_torch, tw.torch_model
server = tw.Server(port=0)
server.add_model("m", lambda inputs: {"y": [[1.0]]})
with server, tw.Client(server.address) as client:
    print(client.predict({"x": [1]})["y"], flush=True)
tw.load_model("model.pt")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[[1.]]\n", "torch was imported\n")
