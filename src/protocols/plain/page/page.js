"use strict";

// A longer body is left out of the form and of the curl command, and a longer reply is cut.
const SHOWN_BODY = 1000;
const SHOWN_REPLY = 100000;
// The server's root, under whatever prefix a proxy gives it.
const root = location.origin + location.pathname.replace(/(\/docs)?\/*$/, "/");
const byId = (id) => document.getElementById(id);
let token = "";

// Children that are strings become text nodes, so nothing from the server is ever read as HTML.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function request(path, options = {}) {
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  return fetch(root + path, { ...options, headers });
}

async function failureOf(response) {
  const body = await response.json().catch(() => ({}));
  return new Error(`${response.status}: ${body.error ?? response.statusText}`);
}

function save(name, blob) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// What a model declares.

const typeOf = ({ dtype, shape }) => (dtype ?? "any") + (shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "");

function tensorTable(title, tensors) {
  const row = (tensor) => {
    const presence = "default" in tensor ? `Default: ${JSON.stringify(tensor.default)}` : tensor.optional && "Optional";
    const labels = tensor.labels && make("details", {}, make("summary", {}, `${tensor.labels.length} labels`), tensor.labels.join(", "));
    return make("tr", {},
      make("th", { scope: "row" }, make("code", {}, tensor.name)),
      make("td", {}, make("code", {}, typeOf(tensor))),
      make("td", {}, tensor.description, make("div", {}, make("small", {}, presence, labels))));
  };
  const none = make("tr", {}, make("td", {}, make("small", {}, tensors ? "None" : "Not declared")));
  return make("table", {}, make("caption", {}, title), make("tbody", {}, ...(tensors?.length ? tensors.map(row) : [none])));
}

// The form's fields. Each has its `elements`; its chosen `files()`; its `json()`, which is empty if the input is not
// given; and its `text()`, as a field of a multipart form has it.

// One row of this shape, all of `element`.
const filled = (shape, element) => (shape ?? [null]).reduceRight((inner, size) => `[${Array(size ?? 1).fill(inner).join(", ")}]`, element);

const labelled = (name, hint, control) => make("label", {}, make("code", {}, name), " ", make("small", {}, hint), control);

function checkedJson(name, text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${name} is not JSON: ${error.message}`);
  }
  return text;
}

const base64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file.slice());
});

function inputField({ name, dtype, shape, optional }) {
  const isString = dtype === "str" || dtype === "bytes";
  const isText = isString && (shape ?? []).every((size) => (size ?? 1) === 1);
  const example = optional ? "" : isText ? "Hello" : filled(shape, isString ? '"Hello"' : dtype === "bool" ? "false" : "0");
  const area = make("textarea", { name, rows: 1, spellcheck: false });
  const picker = dtype === "bytes" && make("input", { type: "file", multiple: true });
  if (example.length > SHOWN_BODY) area.placeholder = "Zeros, unless you paste a value";
  else if (!picker) area.value = example;
  const hint = `${picker ? "or as " : ""}${isText ? "text" : "JSON"}${optional ? ", optional" : ""}`;
  const text = () => area.value || (isText ? "" : example);
  return {
    name,
    elements: [picker && labelled(name, "a file for each row", picker), labelled(name, hint, area)],
    files: () => [...(picker.files ?? [])],
    wantsFile: () => picker && isText && !optional && !area.value,
    isScalar: shape?.length === 0,
    fitsForm: /^[\w.-]+$/.test(name) && (isText || !isString),
    text,
    // Numbers are passed on as they were typed, since JavaScript would round large integers.
    json: () => (isText && (area.value || !optional) ? filled(shape, JSON.stringify(area.value)) : text()),
  };
}

// A body has its `elements`, gives the options of `fetch`, and gives the arguments of curl.

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const jsonArguments = (json) => [json.length > SHOWN_BODY ? "-d @request.json" : `-d ${quoted(json)}`];

function declaredBody(inputs) {
  const fields = inputs.map(inputField);
  const joined = (values) => `{${fields.flatMap(({ name }, at) => (values[at] ? `${JSON.stringify(name)}: ${values[at]}` : [])).join(", ")}}`;
  const json = () => joined(fields.map((field) => field.json()));
  const fileArgument = (name, file) => `-F ${quoted(`${name}=@${/^[\w.-]+$/.test(file) ? file : JSON.stringify(file)}`)}`;
  const formArguments = (field) => {
    if (field.files().length) return field.files().map((file) => fileArgument(field.name, file.name));
    if (field.wantsFile()) return fileArgument(field.name, "FILE");
    return field.json() ? `--form-string ${quoted(`${field.name}=${field.text()}`)}` : [];
  };
  const valueOf = async (field) => {
    const files = (await Promise.all(field.files().map(base64))).map((b64) => ({ b64 }));
    if (files.length) return JSON.stringify(field.isScalar && files.length === 1 ? files[0] : files);
    return field.json() && checkedJson(field.name, field.json());
  };
  return {
    elements: fields.flatMap((field) => field.elements),
    json,
    options: async () => ({ body: joined(await Promise.all(fields.map(valueOf))), headers: { "content-type": "application/json" } }),
    curl() {
      const hasFiles = fields.some((field) => field.files().length || field.wantsFile());
      const fitsForm = fields.every((field) => field.fitsForm && field.text().length <= SHOWN_BODY);
      return hasFiles && fitsForm ? fields.flatMap(formArguments) : jsonArguments(json());
    },
  };
}

function undeclaredBody() {
  const area = make("textarea", { name: "body", value: '{"x": [1, 2, 3]}', spellcheck: false });
  const picker = make("input", { type: "file" });
  const type = () => (picker.files[0] ? "application/octet-stream" : "application/json");
  return {
    elements: [labelled("body", "a JSON object of inputs, or a list of records", area), labelled("input", "or a file", picker)],
    json: () => area.value,
    options: async () => ({ body: picker.files[0] ?? area.value, headers: { "content-type": type() } }),
    curl: () => (picker.files[0] ? [`-H 'Content-Type: ${type()}'`, `--data-binary ${quoted(`@${picker.files[0].name}`)}`] : jsonArguments(area.value)),
  };
}

// Calls.

// Shows a reply as it arrives, with one line for each event of a stream.
async function showReply(response, reply) {
  const isStream = response.headers.get("content-type")?.startsWith("text/event-stream");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [pending, shown] = ["", 0];
  const show = (text) => {
    if (shown < SHOWN_REPLY) reply.append(text.slice(0, SHOWN_REPLY - shown), shown + text.length < SHOWN_REPLY ? "" : "…");
    shown += text.length;
  };
  for (let chunk; !(chunk = await reader.read()).done; ) {
    if (!isStream) {
      show(chunk.value);
      continue;
    }
    const events = (pending + chunk.value).split("\n\n");
    pending = events.pop();
    for (const data of events.map((event) => event.replace(/^data: /, ""))) {
      if (/^\{"error":"([^"\\]|\\.)*"\}$/.test(data)) throw new Error(JSON.parse(data).error);
      show(`${data}\n`);
      reply.scrollTop = reply.scrollHeight;
    }
  }
}

function callPanel(model, signature) {
  const body = signature.inputs ? declaredBody(signature.inputs) : undeclaredBody();
  const query = make("input", { type: "text", placeholder: "name=value&other=value", spellcheck: false });
  const path = () => {
    const parameters = new URLSearchParams(query.value);
    if (model.signatures) parameters.set("signature_name", signature.name);
    return `models/${encodeURIComponent(model.name)}${`?${parameters}`.replace(/\?$/, "")}`;
  };
  const command = make("pre", { className: "curl", tabIndex: 0 });
  const copy = make("button", { type: "button" }, "Copy");
  const download = make("button", { type: "button", onclick: () => save("request.json", new Blob([body.json()])) }, "Save request.json");
  const stop = make("button", { type: "button", hidden: true }, "Stop");
  const status = make("span", { role: "status" });
  const reply = make("pre", { className: "reply", tabIndex: 0 });
  const form = make("form", {}, make("h3", {}, "Try it"), ...body.elements, labelled("parameters", "optional", query),
    make("div", { className: "actions" }, make("button", {}, "Send"), stop, status), reply);
  let running;

  form.oninput = () => {
    const start = `curl ${model.streams ? "-N " : ""}${quoted(root + path())}`;
    const words = [start, ...(token ? ['-H "Authorization: Bearer $TOKEN"'] : []), ...body.curl()];
    command.textContent = words.join(" \\\n  ");
    download.hidden = !words.includes("-d @request.json");
    copy.textContent = "Copy";
  };
  // Only pages on HTTPS or loopback have a clipboard. Elsewhere the command is left selected.
  copy.onclick = () => {
    getSelection().selectAllChildren(command);
    navigator.clipboard?.writeText(command.textContent).then(() => (copy.textContent = "Copied"));
  };
  stop.onclick = () => running.abort(new Error("Stopped"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    running?.abort();
    const call = (running = new AbortController());
    const began = performance.now();
    const report = (textContent, className = "") => call === running && Object.assign(status, { textContent, className });
    reply.replaceChildren();
    stop.hidden = false;
    report("Waiting…");
    try {
      const response = await request(path(), { method: "POST", signal: call.signal, ...(await body.options()) });
      if (!response.ok) throw await failureOf(response);
      report("Receiving…");
      await showReply(response, reply);
      report(`OK in ${Math.round(performance.now() - began)} ms`);
    } catch (error) {
      report((call.signal.reason ?? error).message, "failed");
    }
    if (call === running) stop.hidden = true;
  };
  form.oninput();

  const heading = make("div", { className: "bar" }, make("h3", {}, "curl"), make("span", {}, download, " ", copy));
  const facts = make("div", {}, tensorTable("Inputs", signature.inputs), tensorTable("Outputs", signature.outputs), heading, command);
  return make("section", {}, model.signatures && make("p", {}, "Signature ", make("code", {}, signature.name)),
    make("div", { className: "columns" }, facts, form));
}

function modelCard(model, at) {
  const facts = [
    `version ${model.version}`,
    model.versions.length > 1 && `also ${model.versions.slice(0, -1).join(", ")}`,
    ...Object.entries(model.labels).map(([label, version]) => `${label} is ${version}`),
    model.streams && "streams",
    model.max_batch_size && `batches up to ${model.max_batch_size} rows`,
    !model.ready && "not ready",
  ];
  const summary = make("summary", {}, make("h2", {}, model.name), " ", make("small", {}, facts.filter(Boolean).join(" · ")));
  const card = make("details", { className: "model", open: at < 5 }, summary);
  // A server may have thousands of models, so a card is filled when it is first open.
  card.ontoggle = () => {
    if (card.open && card.children.length === 1) card.append(...(model.signatures ?? [model]).map((signature) => callPanel(model, signature)));
  };
  card.ontoggle();
  return card;
}

const notify = (textContent, className = "") => Object.assign(byId("notice"), { textContent, className });
const notifyFailure = (error) => notify(error.message, "failed");

async function load() {
  const response = await request("models");
  byId("login").hidden = response.status !== 401;
  if (response.status === 401 && !token) return byId("token").focus();
  if (!response.ok) throw await failureOf(response);
  const { models } = await response.json();
  notify(models.length ? "" : "The server has no models.");
  byId("models").replaceChildren(...models.map(modelCard));
}

// The token stays in this page's memory, and never gets into a URL or a command.
byId("login").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  load().catch(notifyFailure);
};
byId("openapi").href = `${root}openapi.json`;
byId("openapi").onclick = (event) => {
  if (!token) return;
  event.preventDefault();
  request("openapi.json").then((response) => response.blob()).then((blob) => save("openapi.json", blob), notifyFailure);
};
load().catch(notifyFailure);
