"""Where the paper's datasets are found."""

import os

from tagnn.config import DataSettings
from tagnn.data.location import Location
from tagnn.errors import UserError

_SESSION_REC = "the datasets linked from https://github.com/rn5l/session-rec"
_SOURCES = {
    "tmall": "user_log_format1.csv from https://tianchi.aliyun.com/dataset/42",
    "30music": f"30music-200ks.csv from {_SESSION_REC}",
    "nowplaying": f"nowplaying.csv from {_SESSION_REC}",
}


def log_path(data: DataSettings) -> str:
    if data.path:
        return data.path
    if not data.dataset:
        raise UserError("name a log with data.path=LOG, or prepared data with data.prepared=FOLDER.")
    folder = Location.of(os.environ.get("TAGNN_DATA", "data")) / data.dataset
    if not (folder.info().is_file or folder.children()):
        raise UserError(
            f"the {data.dataset} data is not in place.\nDownload {_SOURCES[data.dataset]}\n"
            f"and put it, alone, in {folder}/ (TAGNN_DATA moves that folder's parent), or pass data.path=FILE."
        )
    return str(folder)
