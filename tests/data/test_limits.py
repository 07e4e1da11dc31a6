"""Input past a stated limit is refused, and memory doesn't follow a file's size."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import MODEL, command, limited

HEADER, GIGABYTE = b"user,item,time\n", 1 << 30


def bomb(start, filler, end=b""):
    """Three gigabytes when unpacked."""
    return gzip.compress(start) + gzip.compress(filler * ((1 << 24) // len(filler))) * 192 + gzip.compress(end)


def parquet(items, **options):
    size, sink = len(items), pa.BufferOutputStream()
    pq.write_table(pa.table({"user": ["u"] * size, "item": items, "time": [1_800_000_000] * size}), sink, **options)
    return sink.getvalue().to_pybytes()


CASES = {
    "an id": (lambda: HEADER + b"u," + b"x" * 5000 + b",1800000000\n", "limit of 4,096 bytes"),
    "a line": (lambda: bomb(HEADER + b"u,", b"x"), "limit of 16 MiB"),
    "a first line": (lambda: bomb(b"", b"x,"), "limit of 16 MiB"),
    "a quoted cell": (lambda: bomb(HEADER + b'u,"', b"xxxxxxx\n"), "a quote opens"),
    "a JSON line": (lambda: bomb(b'{"item": "', b"x"), "limit of 16 MiB"),
    "an object in an array": (lambda: bomb(b'[{"item": "', b"x"), "limit of 16 MiB"),
    "columns": (lambda: HEADER[:-1] + b",x" * 1_000_000 + b"\n", "limit of 10,000 columns"),
    "nesting": (lambda: b'{"a":' * 100 + b"1" + b"}" * 100, "limit of 64 levels"),
    "endless nesting": (lambda: b'{"a":' + b"[" * 1_000_000 + b"]" * 1_000_000 + b"}", "limit of 64 levels"),
    "a Parquet cell": (lambda: parquet(["x" * (1 << 25)], compression="zstd"), "limit of 16 MiB"),
    "a Parquet dictionary": (
        lambda: parquet(pa.DictionaryArray.from_arrays([0] * 50_000, ["x" * 500_000]), store_schema=False),
        "limit of 4,096 bytes",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused_under_a_cap_of_two_gigabytes(saved, tmp_path, case):
    content, message = CASES[case]
    arguments = [f"model_dir={MODEL}", f"input={saved(content())}", f"output={tmp_path}/answers.csv"]
    done = command("tagnn.recommend", *arguments, under=limited(f"-d {2 * GIGABYTE >> 10}"))
    assert (done.returncode, len(done.stderr.splitlines()), message in done.stderr) == (1, 1, True), done.stderr[-2000:]


def test_wide_json_rows_are_read_in_bounded_memory(saved):
    row = json.dumps({"user": "u", "item": "a", "time": 1_800_000_000, "page": "x" * 10_000}) + "\n"
    file = saved(gzip.compress(row.encode() * 1000) * 100, "log.jsonl.gz")
    code = (
        f"from tests.helpers import requests_in; print(len(requests_in({str(file)!r})[0].items))\n"
        "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    events, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", code]).split())
    assert (events, kilobytes << 10 < GIGABYTE / 2) == (100_000, True)
