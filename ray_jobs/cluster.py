"""Starting Ray. Import nothing from it before this has run: some of its settings are read on import."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tagnn.errors import UserError


@contextmanager
def connected(address: str | None, dashboard: bool) -> Iterator[None]:
    """Join the cluster at ``address``, or start one that listens on loopback and contacts nothing.

    Ray Train frees a stopped trial's workers through the ``dashboard``, and deadlocks without it.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Or Ray probes an outside address to learn its own.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Or Ray keeps one in the scratch home.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    try:
        import ray
    except ImportError:
        raise UserError("sweeps need Ray. Install tagnn with its 'tune' extra.") from None
    with tempfile.TemporaryDirectory() as scratch:
        if address:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        else:
            # Unless its home folder has this file, Ray asks cloud metadata servers where it is running.
            Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
            home, os.environ["HOME"] = str(Path.home()), scratch
            try:
                ray.init(
                    "local",
                    include_dashboard=dashboard,
                    dashboard_host="127.0.0.1",
                    runtime_env={"env_vars": {"HOME": home}},
                    log_to_driver=False,
                    logging_level="ERROR",
                )
            finally:
                os.environ["HOME"] = home
        try:
            yield
        finally:
            ray.shutdown()
