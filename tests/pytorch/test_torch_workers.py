"""Modules as class handlers and in worker processes."""

import os

import numpy as np
import pytest
import tensorwire as tw
import torch
from pytorch.scaler import Scaler
from tensorwire._native.rpc import usable_cores

X = np.float32([[1, 2, 3]])


@pytest.mark.parametrize("placement", [{"workers": 2}, {"processes": 2}])
def test_a_modules_class_is_built_for_each_worker_and_its_forward_gets_the_call(serve, placement):
    reply = serve(Scaler, **placement).predict({"x": X})
    assert reply["y"].dtype.name == "bfloat16" and reply["y"].tolist() in ([[2, 4, 6]], [[3, 6, 9]])
    assert reply["model"].item() == b"m"
    if "processes" in placement and "OMP_NUM_THREADS" not in os.environ:
        assert reply["threads"] <= max(1, usable_cores() // 2)


def test_a_torch_model_is_copied_to_its_process(serve):
    linear = torch.nn.Linear(3, 2)
    server = serve(tw.torch_model(linear, inputs={"x": ("float32", [None, 3])}, outputs=["y"]), processes=1)
    np.testing.assert_allclose(server.predict({"x": X})["y"], linear(torch.from_numpy(X)).detach(), rtol=1e-5)


@pytest.mark.parametrize("placement", [{}, {"processes": 1}])
def test_the_log_says_how_to_serve_a_module_that_takes_tensors(serve, caplog, placement):
    server = serve(torch.nn.Linear(3, 2), **placement)
    with pytest.raises(tw.RpcError, match="INTERNAL"):
        server.predict({"x": X})
    server.stop()  # The reply comes before the log.
    assert "serve tensorwire.torch_model(module)" in caplog.text


@pytest.mark.parametrize("dtype", [torch.float32, torch.long, torch.bool, torch.bfloat16])
def test_torchs_dtypes_can_be_declared(serve, dtype):
    reply = serve(lambda inputs: inputs, inputs={"x": (dtype, [None])}).predict({"x": [1]})
    assert tw.to_torch(reply["x"]).dtype == dtype
