"""`torch_model`, and modules that are handlers themselves."""

import collections
import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorwire as tw
import torch
from torch import nn

X = np.float32([[1, 2, 3], [4, 5, 6]])
ROWS = {"x": ("float32", [None, 3])}
Pair = collections.namedtuple("Pair", "a b")
Record = dataclasses.make_dataclass("Record", "ab")


def numbers(outputs):
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


def test_a_module_runs_in_eval_and_inference_mode_on_every_worker(serve, connect):
    module = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
    modes = []
    module.register_forward_pre_hook(lambda _, given: modes.append((len(given), torch.is_inference_mode_enabled())))
    client = connect(serve(tw.torch_model(module, inputs=ROWS, outputs=["y"]), workers=3, max_batch_size=4))
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda row: client.predict({"x": X[:1] * row})["y"], range(24)))
    assert set(modes) == {(1, True)} and torch.is_grad_enabled()
    expected = module.eval()(torch.tensor(X[:1]) * torch.arange(24.0)[:, None]).detach()
    np.testing.assert_allclose(np.concatenate(replies), expected, atol=1e-4)


def positional_only(a, b, /):
    return a - b


def annotated(batch: dict[str, torch.Tensor]):
    return batch["p"] - 1


@pytest.mark.parametrize(
    ("forward", "names", "expected"),
    [
        (lambda a, b: a - b, ["b", "a"], -7),
        (lambda a, b: a - b, ["p", "q"], 7),
        (lambda a, b: a - b, ["b", "q"], -7),
        (lambda a, skipped=0, b=0: a - b + skipped * 100, ["p", "b"], 7),
        (lambda a, *, b: a - b, ["p", "q"], 7),
        (lambda a=0, other=0, **more: a - more["q"] + other, ["a", "q"], 7),
        (lambda a=0, b=0, **more: a - b, ["p", "q"], 7),
        (lambda *tensors: tensors[0] - tensors[1], ["q", "p"], 7),
        (lambda **tensors: tensors["p"] - tensors["q"], ["q", "p"], -7),
        (lambda batch: batch["p"] - batch["q"], ["p", "q"], 7),
        (positional_only, ["b", "a"], -7),
        (annotated, ["p"], 9),
        (torch.sub, ["p", "q"], 7),
    ],
)
def test_inputs_go_by_name_or_in_declared_order(forward, names, expected):
    sent = dict(reversed(list(zip(names, [10, 3], strict=False))))
    assert numbers(tw.torch_model(forward, inputs=names)(sent)) == {"output": expected}


@pytest.mark.parametrize(("names", "reason"), [(["a"], "forward needs 'b'"), ([*"abc"], "no parameter for .* 'c'")])
def test_inputs_that_do_not_fit_forward_are_refused_at_once(names, reason):
    with pytest.raises(ValueError, match=reason):
        tw.torch_model(lambda a, b: a, inputs=names)


def test_undeclared_inputs_are_the_parameters_of_forward(serve, connect):
    client = connect(serve(tw.torch_model(lambda x, scale=2: x * scale)), "kserve")
    assert numbers(client.predict({"x": [1]})) == {"output": [2]}
    assert numbers(client.predict({"x": [1], "scale": [3]})) == {"output": [3]}
    with pytest.raises(tw.RpcError, match=r'no input "y"; it has \["x", "scale"\]'):
        client.predict({"y": [1]})


def test_add_model_may_declare_the_inputs(serve, connect):
    client = connect(serve(tw.torch_model(lambda a, b: a - b), inputs=["p", "q"]))
    assert numbers(client.predict({"q": [1], "p": [3]})) == {"output": [2]}


def test_strings_arrive_as_a_list(serve, connect):
    model = tw.torch_model(lambda text: [word.upper() for word in text], inputs={"text": (str, [None])})
    assert numbers(connect(serve(model)).predict({"text": ["é", "b"]})) == {"output": ["É".encode(), b"B"]}


@pytest.mark.parametrize(
    ("result", "names", "expected"),
    [
        (lambda x: x, ["y"], {"y": 1}),
        (lambda x: (x, x + 1), ["p", "q"], {"p": 1, "q": 2}),
        (lambda x: [x, x + 1], None, {"output_0": 1, "output_1": 2}),
        (lambda x: (x, None, (x + 1, x + 2)), [*"yhc"], {"y": 1, "h": 2, "c": 3}),
        (lambda x: {"a": x, "b": x + 1}, ["b", "a"], {"b": 2, "a": 1}),
        (lambda x: {"a": x, "b": x + 1}, ["b"], {"b": 2}),
        (lambda x: {"a": x, "b": x + 1}, ["q", "a"], {"q": 2, "a": 1}),
        (lambda x: {"a": (x, 0.5), "cache": object()}, None, {"a_0": 1, "a_1": 0.5}),
        (lambda x: Pair(x, x + 1), ["b"], {"b": 2}),
        (lambda x: Pair(x, x + 1), ["p", "q"], {"p": 1, "q": 2}),
        (lambda x: Record(x, None), None, {"a": 1}),
        (lambda x: torch.max(x[None], 0), None, {"values": 1, "indices": 0}),
    ],
)
def test_results_come_back_under_the_declared_names(result, names, expected):
    assert numbers(tw.torch_model(result, outputs=names)({"x": 1})) == expected


@pytest.mark.parametrize("result", [lambda x: (x, x), lambda x: {"loss": x, "logits": x}])
def test_an_output_is_never_guessed(result):
    with pytest.raises(ValueError, match=r"returned \[.*\], but the declared outputs are \['logit'\]"):
        tw.torch_model(result, outputs=["logit"])({"x": 1})


def test_a_typo_is_not_bound_by_its_order():
    def forward(ids, token_type_ids=None, attention_mask=None):
        return {"logits": ids, "probs": ids + 1}

    with pytest.raises(ValueError, match="'attention_masks' would be 'token_type_ids'; did you mean 'attention_mask'"):
        tw.torch_model(forward, inputs=["ids", "attention_masks"])
    with pytest.raises(ValueError, match="'prob' would be 'logits'; did you mean 'probs'"):
        tw.torch_model(forward, outputs=["prob", "logit"])({"ids": 1})
    assert numbers(tw.torch_model(forward, inputs=["id"], outputs=["logit", "prob"])({"id": 1})) == {
        "logit": 1,
        "prob": 2,
    }


@pytest.mark.parametrize("names", [["input_0", "input_1"], ["input__0", "input__1"], ["inputA", "inputB"]])
def test_names_that_are_all_alike_go_by_their_order(names):
    model = tw.torch_model(lambda input1, input2: (input1, input2), inputs=names, outputs=["output1", "output2"])
    assert numbers(model(dict(zip(names, [1, 2], strict=True)))) == {"output1": 1, "output2": 2}


def test_a_dict_for_each_layer_is_not_taken_for_rows():
    outputs = tw.torch_model(lambda x: [{"logits": x}, {"logits": x + 1}])({"x": [1, 2]})
    assert numbers(outputs) == {"output_0_logits": [1, 2], "output_1_logits": [2, 3]}


def test_torchvisions_detector_has_the_same_outputs_for_any_number_of_images():
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    model = tw.torch_model(ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=2, detections_per_img=3))
    for rows in 1, 3:
        shapes = {name: array.shape for name, array in model({"images": torch.rand(rows, 3, 32, 32)}).items()}
        assert shapes == {"boxes": (rows, 3, 4), "scores": (rows, 3), "labels": (rows, 3)}


def test_a_dict_for_each_image_gives_each_caller_of_a_batch_its_own(serve, connect):
    def detect(images):
        return [{"boxes": image[image > 0]} for image in images]

    client = connect(serve(tw.torch_model(detect), max_batch_size=2, max_batch_delay=60))
    for images in [[1, 2, 0], [0, 30, 40]], [[1, 2, 3], [0, 0, 40]]:
        with ThreadPoolExecutor(2) as pool:
            replies = pool.map(lambda image: numbers(client.predict({"images": [image]})), images)
        assert list(replies) == [{"boxes": [list(filter(None, image))]} for image in images]
    with pytest.raises(ValueError, match=r"'boxes' has the shapes \[\(1,\), \(2,\)\]"):
        tw.torch_model(detect)({"images": [[1, 0], [1, 2]]})


def test_wrapped_modules_keep_their_parameters_names():
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    example = torch.ones(1), torch.ones(1)
    exported = torch.export.export(Difference(), example).module()
    for module in (torch.jit.trace(Difference(), example), exported, torch.compile(Difference(), backend="eager")):
        outputs = tw.torch_model(module, inputs=["b", "a"])({"b": np.float32([1]), "a": np.float32([3])})
        assert numbers(outputs) == {"output": [2]}


def test_a_method_or_a_partial_puts_its_module_in_eval_mode():
    for function in nn.Dropout(1).forward, functools.partial(nn.Dropout(1)):
        assert numbers(tw.torch_model(function, inputs=["input"])({"input": X})) == {"output": X.tolist()}


@pytest.mark.parametrize("moved_by_us", [True, False])
def test_inputs_go_to_the_modules_device(moved_by_us):
    class Where(nn.Linear):
        def forward(self, x):
            return [x.device.type, self.weight.device.type]

    model = tw.torch_model(Where(1, 1), device="meta") if moved_by_us else tw.torch_model(Where(1, 1, device="meta"))
    assert model({"x": X}) == {"output": ["meta", "meta"]}


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="cannot use the device 'cuda:99'"):
        tw.torch_model(nn.ReLU(), device="cuda:99")
    with pytest.raises(TypeError, match="not the class ReLU"):
        tw.torch_model(nn.ReLU)
    with pytest.raises(TypeError, match="not a OrderedDict"):
        tw.torch_model(nn.Linear(1, 1).state_dict())


def test_threads_are_set_for_the_model_alone(serve, connect):
    def on_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    before = torch.get_num_threads(), on_a_new_thread()
    client = connect(serve(tw.torch_model(lambda x: torch.get_num_threads(), threads=before[0] + 1)))
    assert [client.predict({"x": X})["output"] for _ in range(2)] == [before[0] + 1] * 2
    assert (torch.get_num_threads(), on_a_new_thread()) == before


def test_a_model_runs_in_processes(serve, connect):
    module = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5)).bfloat16()
    model, x = tw.torch_model(module, inputs=["x"], outputs=["y"]), torch.tensor(X).bfloat16()
    assert numbers(connect(serve(model, processes=1)).predict({"x": x})) == {"y": module(x).tolist()}


def test_a_module_that_is_a_handler_is_known_by_its_forward(serve, connect):
    class Named(nn.Module):
        def forward(self, inputs, call):
            return {"name": call.model}

    class Counter(nn.Module):
        def forward(self, inputs):
            yield from ({"n": n} for n in torch.arange(2))

    assert numbers(connect(serve(Named())).predict({"x": X})) == {"name": b"m"}
    assert [numbers(reply) for reply in connect(serve(Counter()), "kserve").stream({"x": X})] == [{"n": 0}, {"n": 1}]
