"""The page at /docs, in headless Chromium. `SCREENSHOT=docs/page.png` keeps the manual's picture."""

import json
import os
import subprocess
import threading

import numpy as np
import pytest
import tensorwire as tw
from selenium.webdriver.common.by import By
from server.support import eventually, free_port

MARKUP = "<img src=x onerror=\"document.title='run'\"> $(touch run) `touch run` 'é' \\ ?#/"


@pytest.fixture
def browser(chromium):
    yield chromium
    # A script's error, or anything that the policy blocked.
    assert [entry for entry in chromium.get_log("browser") if entry["source"] != "network"] == []


def find(within, selector):
    return within.find_element(By.CSS_SELECTOR, selector)


def fill(field, text):
    field.clear()
    field.send_keys(text)


def send(card):
    """The status line and the reply."""
    find(card, ".actions button").click()
    eventually(lambda: not find(card, "[role=status]").text.endswith("…"))
    return find(card, "[role=status]").text, find(card, ".reply").text


def run_curl(card, folder, **variables):
    command = find(card, ".curl").get_property("textContent")
    environment = os.environ | {"no_proxy": "*"} | variables
    return subprocess.check_output(["sh", "-c", command], cwd=folder, env=environment, timeout=60).decode().strip()


def test_a_model_is_described_and_called_with_files(browser, serve, tmp_path):
    seen = []

    def classify(inputs):
        seen.append({name: array.tolist() for name, array in inputs.items()})
        rows = len(inputs["image"])
        return {"label": ["cat"] * rows, "scores": np.tile(np.float32([0.91, 0.06, 0.03]), (rows, 1))}

    def generate(inputs):
        yield from ({"token": word} for word in ["Hello", " to", " you"])

    inputs = {
        "image": tw.TensorSpec(bytes, [None], description="A JPEG or a PNG"),
        "top_k": tw.TensorSpec("int64", [None], default=3, description="How many classes"),
    }
    outputs = {"label": (str, [None]), "scores": tw.TensorSpec("float32", [None, 3], labels=["cat", "dog", "fox"])}
    server = serve(None)
    server.add_model("classify", classify, inputs=inputs, outputs=outputs, max_batch_size=32)
    server.add_model("generate", generate, inputs={"prompt": (str, [None])}, outputs={"token": (str, [])})
    browser.get(f"http://{server.address}/")
    card, other = browser.find_elements(By.CSS_SELECTOR, ".model")
    for words in ["classify", "batches up to 32 rows", "bytes[?]", "A JPEG or a PNG", "Default: 3", "float32[?, 3]"]:
        assert words in card.text

    files = {"cat.jpg": bytes(range(256)), 'it\'s a; "dog", too.png': b"\r\n"}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    picker = find(card, "[type=file]")
    picker.send_keys(str(tmp_path / "cat.jpg"))
    assert send(card)[1] == '{"label":["cat"],"scores":[[0.91,0.06,0.03]]}'
    assert send(other)[1].splitlines() == ['{"token":"Hello"}', '{"token":" to"}', '{"token":" you"}']
    if path := os.environ.get("SCREENSHOT"):
        browser.set_window_size(1100, 1300)
        find(browser, "body").screenshot(path)

    picker.clear()
    picker.send_keys("\n".join(str(tmp_path / name) for name in files))
    fill(find(card, "[name=top_k]"), f"[1, {2**53 + 1}]")
    assert send(card)[1] == run_curl(card, tmp_path)
    assert seen[1:] == [{"image": list(files.values()), "top_k": [1, 2**53 + 1]}] * 2
    assert send(other)[0].startswith("OK in")

    fill(find(card, "[name=top_k]"), "[1, 2.5]")
    assert send(card)[0].startswith('400: row 1: input "top_k": expected')
    fill(find(card, "[name=top_k]"), "[1,")
    assert send(card)[0].startswith("top_k is not JSON")

    controls = browser.find_elements(By.CSS_SELECTOR, ".model :is(input, textarea, button):not([hidden])")
    assert all(control.accessible_name for control in controls)
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert {url.split("/models")[0] for url in loaded} == {f"http://{server.address}"}


@pytest.mark.parametrize("inputs", [None, {"input": (bytes, [])}])
def test_a_file_reaches_a_model_that_declares_no_rows(browser, serve, tmp_path, inputs):
    (tmp_path / "file").write_bytes(b"{\xff")
    browser.get(f"http://{serve(lambda inputs: {'hex': inputs['input'].item().hex()}, inputs=inputs).address}/docs")
    card = find(browser, ".model")
    find(card, "[type=file]").send_keys(str(tmp_path / "file"))
    assert send(card)[1] == run_curl(card, tmp_path) == '{"hex":"7bff"}'


def test_names_and_replies_stay_text_in_the_page_and_in_the_shell(browser, serve, tmp_path):
    spec = tw.TensorSpec(str, [None], description=MARKUP)
    server = serve(None)
    server.add_model(MARKUP, lambda inputs: inputs, inputs={MARKUP: spec}, outputs={MARKUP: spec}, labels=[MARKUP])
    browser.get(f"http://{server.address}/docs/")
    card = find(browser, ".model")
    fill(find(card, "textarea"), MARKUP + "\n")
    assert json.loads(send(card)[1]) == json.loads(run_curl(card, tmp_path)) == {MARKUP: [MARKUP + "\n"]}
    assert find(card, "h2").text == MARKUP
    assert browser.execute_script("return [document.images.length, document.title]") == [0, "Models · tensorwire"]
    assert list(tmp_path.iterdir()) == []


def test_a_stream_shows_each_event_as_it_comes_and_can_fail_or_be_stopped(browser, serve):
    proceed, ended = threading.Event(), threading.Event()

    def stream(inputs, call):
        try:
            yield {"x": inputs["x"]}
            while not proceed.wait(0.05):
                yield {}
            raise tw.RpcError("OUT_OF_RANGE", call.parameters["why"])
        finally:
            ended.set()

    browser.get(f"http://{serve(stream).address}/docs")
    card = find(browser, ".model")
    find(card, ".actions button").click()
    eventually(lambda: find(card, ".reply").text.startswith('{"x":[1,2,3]}'))
    find(card, ".actions [type=button]").click()
    assert ended.wait(60)
    eventually(lambda: find(card, "[role=status]").text == "Stopped")
    proceed.set()
    fill(find(card, "[type=text]"), "why=<b>no more</b>")
    assert send(card) == ("<b>no more</b>", '{"x":[1,2,3]}')


def test_the_page_asks_for_the_token_behind_a_path_prefix(browser, serve, stack, tmp_path):
    inputs = {"x": ("float32", [None, 3, 32, 32])}
    server, port = serve(lambda inputs: {"size": inputs["x"].size}, {"token": "secret"}, inputs=inputs), free_port()
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    site = f"server {{ listen 127.0.0.1:{port}; location /ml/ {{ proxy_pass http://{server.address}/; }} }}"
    main = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
    (tmp_path / "nginx.conf").write_text(f"{main} http {{ access_log off; {folders} {site} }}")
    nginx = stack.enter_context(subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", tmp_path / "nginx.conf"]))
    stack.callback(nginx.terminate)
    eventually((tmp_path / "pid").exists)
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})

    browser.get(f"http://127.0.0.1:{port}/ml/docs")
    eventually(find(browser, "#token").is_displayed)
    fill(find(browser, "#token"), "wrong\n")
    eventually(lambda: find(browser, "#notice").text == "401: the token is not valid")
    fill(find(browser, "#token"), "secret\n")
    card = find(browser, ".model")
    assert send(card)[1] == '{"size":3072}'
    assert "secret" not in browser.page_source + browser.current_url

    find(card, ".bar button").click()
    find(browser, "#openapi").click()
    eventually(lambda: (tmp_path / "request.json").exists() and (tmp_path / "openapi.json").exists())
    assert run_curl(card, tmp_path, TOKEN="secret") == '{"size":3072}'
    assert "/models/m" in json.loads((tmp_path / "openapi.json").read_text())["paths"]
