"""Packages that lean on extensions, services and the message factory, with and without `install`."""

import pytest
from pb2_support import run_python

PRELUDE = """
    import importlib, pkgutil, socket, tensorwire as tw
    from google.protobuf import json_format, message_factory, text_format

    def refuse(*_, **__):
        raise SystemExit("it used the network")
    socket.socket.connect = socket.getaddrinfo = refuse
    tw.pb2.install(*sys.argv[1:]) if sys.argv[1:] else None

    def import_all(package):
        paths = importlib.import_module(package).__path__
        names = [module.name for module in pkgutil.iter_modules(paths, f"{package}.") if module.name.endswith("_pb2")]
        for module in map(importlib.import_module, sorted(names)):
            for name, descriptor in module.DESCRIPTOR.message_types_by_name.items():
                assert message_factory.GetMessageClass(descriptor) is getattr(module, name)
        assert names

    def show(message):
        cls = type(message)
        assert isinstance(message, tw.pb2.Message) == bool(sys.argv[1:])
        as_json, as_text = json_format.MessageToJson(message, sort_keys=True), text_format.MessageToString(message)
        assert json_format.Parse(as_json, cls()) == text_format.Parse(as_text, cls()) == message
        print(message.SerializeToString(deterministic=True).hex(), as_json, as_text)
"""
PROGRAMS = {
    "mlflow": """
    import mlflow
    from mlflow.entities import Metric, Param, Run, RunData, RunInfo
    from mlflow.protos import databricks_pb2, service_pb2
    from mlflow.utils.proto_json_utils import message_to_json, parse_dict
    from mlflow.utils.rest_utils import extract_api_info_for_service

    endpoints = extract_api_info_for_service(service_pb2.MlflowService, "/api/2.0")
    print(endpoints[service_pb2.CreateRun], len(endpoints))
    info = RunInfo(run_id="r", experiment_id="e", user_id="u", status="RUNNING", start_time=2**40, end_time=None,
                   lifecycle_stage="active", artifact_uri="a")
    run = Run(info, RunData([Metric("loss", 0.5, 1, 2)], [Param("rate", "0.1")], [])).to_proto()
    show(run)
    print(message_to_json(run), Run.from_proto(run).data.metrics)
    parse_dict({"run_id": "r", "metrics": [{"key": "k", "value": 1}]}, batch := service_pb2.LogBatch())
    show(batch)
    show(service_pb2.GetRun.Response(run=run))
    """,
    "wandb": """
    import wandb
    from wandb.proto import wandb_internal_pb2 as pb

    record = pb.Record(num=3, history={"item": [{"key": "loss", "value_json": "0.5"}]})
    record.control.mailbox_slot = "slot"
    show(record)
    run = pb.RunRecord(run_id="r", tags=["a"])
    run.start_time.FromMicroseconds(10**15)
    run.telemetry.feature.offline = True
    show(pb.Record(run=run))
    show(wandb.Settings(mode="offline", run_id="r", run_tags=("a", "b")).to_proto().run_tags)
    """,
    "google.api google.rpc google.type google.longrunning": """
    for package in ("google.api", "google.rpc", "google.type"):
        import_all(package)
    from google.api import annotations_pb2, http_pb2
    from google.longrunning import operations_proto_pb2 as operations
    from google.protobuf.descriptor_pb2 import MethodOptions
    from google.rpc import error_details_pb2, status_pb2

    status = status_pb2.Status(code=3, message="no")
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 2}))
    show(operations.Operation(name="o", error=status))
    options = operations.DESCRIPTOR.services_by_name["Operations"].methods_by_name["GetOperation"].GetOptions()
    rule = http_pb2.HttpRule()
    rule.CopyFrom(options.Extensions[annotations_pb2.http])
    show(rule)
    if sys.argv[1:]:
        options = tw.pb2.convert(options, tw.pb2.message_class(MethodOptions.DESCRIPTOR))
    print(json_format.MessageToJson(options, sort_keys=True))
    """,
}


@pytest.mark.parametrize("packages", PROGRAMS)
def test_results_equal_those_on_upb(packages, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    ours, upbs = (run_python(PRELUDE + PROGRAMS[packages], *names, cwd=tmp_path) for names in (packages.split(), []))
    assert ours == upbs and len(ours) > 400
