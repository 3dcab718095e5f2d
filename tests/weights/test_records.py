"""TensorFlow Serving's warm-up files."""

import pytest
import tensorwire as tw
from codec.wire import field
from tensorwire.tfserving._warmup import predict_request, read_records
from weights.models import record


@pytest.mark.parametrize("payloads", [[], [b""], [b"abc", b"", bytes(range(256))]])
def test_payloads_come_back_in_order(payloads, tmp_path):
    (tmp_path / "records").write_bytes(b"".join(map(record, payloads)))
    assert list(read_records(tmp_path / "records")) == payloads


def test_every_cut_and_every_changed_byte_is_found(tmp_path):
    frame = record(b"payload")
    cut = [(frame[:end], "truncated") for end in range(1, len(frame))]
    changed = [(frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :], "CRC") for at in range(len(frame))]
    for index, (damaged, cause) in enumerate(cut + changed):
        (tmp_path / f"{index}.records").write_bytes(frame + damaged)
        with pytest.raises(tw.DecodeError, match=f"records: record 1: .*{cause}"):
            list(read_records(tmp_path / f"{index}.records"))


def test_only_a_predict_log_has_a_request():
    first, second = field(3, "a"), field(3, "b")
    log = field(6, field(1, first) + field(2, b"response")) + field(1, b"") + field(6, field(1, second))
    assert predict_request(log) == predict_request(field(2, b"") + log) == first + second
    for other, kind in ((b"", "no log"), (log + field(2, b""), "classify_log"), (field(5, b""), "session_run_log")):
        with pytest.raises(tw.DecodeError, match=f"holds {kind}"):
            predict_request(other)
