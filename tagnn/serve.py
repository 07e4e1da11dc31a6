"""Answer requests over HTTP. A new model in the folder is taken up without a restart.

    python -m tagnn.serve model_dir=RUN/model port=8000

Histories are personal data, so any host but loopback needs a bearer token in the variable TAGNN_TOKEN.
"""

import ipaddress
import os
import socket
import threading
from typing import Annotated

from pydantic import Field, PositiveFloat

from tagnn import cli
from tagnn.config import Section
from tagnn.errors import UserError

_TOKEN = "TAGNN_TOKEN"


class ServeSettings(Section):
    model_dir: str
    """The model folder, or a link to it."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 8000
    """The port. 0 takes a free one."""
    watch_seconds: PositiveFloat = 2
    """The time between looks at the folder."""
    request_seconds: PositiveFloat = 10
    """A client that takes longer to send a request is cut off."""


def _is_loopback(host: str) -> bool:
    """
    >>> [_is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "")]
    [True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def main(settings: ServeSettings) -> None:
    host, token = settings.host, os.environ.get(_TOKEN, "").strip()
    if not token and not _is_loopback(host):
        raise UserError(f"host={host} lets other machines in, so it needs a bearer token. Put a secret in {_TOKEN}.")
    cli.require("serve", "fastapi", "torch")
    import torch

    from tagnn.serving.app import new_app
    from tagnn.serving.connections import new_server
    from tagnn.serving.live import Live

    torch.set_num_threads(1)
    live, stop = Live(settings.model_dir), threading.Event()
    app = new_app(live, token, {host, "localhost", "127.0.0.1", "::1"})
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, settings.port), family=family, backlog=2048) as listener:
        address = f"http://{shown}:{listener.getsockname()[1]}"
        print(f"Serving {settings.model_dir} at {address}")
        print(f"""Next: curl {address}/recommend --json '{{"items": ["ITEM"]}}'""", flush=True)
        (watcher := threading.Thread(target=live.watch, args=(settings.watch_seconds, stop))).start()
        try:
            new_server(app, settings.request_seconds).run([listener])
        finally:
            stop.set()
            watcher.join()


if __name__ == "__main__":
    cli.run(main, ServeSettings, __doc__)
