"""Read offline W&B runs back. A run's file is a LevelDB log of protocol buffers."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER, FULL, LAST = 32_768, 7, 1, 4


def records(file):
    content, place, pending = file.read_bytes(), HEADER, b""
    while place + HEADER <= len(content):
        if (left := -place % BLOCK) < HEADER and left:
            place += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, place)
        pending += content[place + HEADER : place + HEADER + size]
        place += HEADER + size
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""


def offline_runs(folder):
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = []
    for file in sorted(folder.glob("**/offline-run-*/*.wandb")):
        found = list(records(file))
        if not (run := next((record.run for record in found if record.HasField("run")), None)):
            continue  # Its process was killed as it began.
        history = [values(record.history.item) for record in found if record.HasField("history")]
        files = {entry.path for record in found for entry in record.artifact.manifest.contents}
        runs.append(
            {
                "id": run.run_id,
                "group": run.run_group,
                "config": values(run.config.update),
                "history": history,
                "files": files,
            }
        )
    return runs
