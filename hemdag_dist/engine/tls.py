"""A workaround for CPython issue 148594, applied in every process of a cluster that uses TLS.

`ssl` does not clear OpenSSL's per-thread error queue before a read or a write. Since OpenSSL 3.4,
a write to a closed peer leaves an entry there, and the next read that would block, on any other
socket of that thread, raises `BrokenPipeError`. Dask runs all connections of a process on one
thread, so one closed connection ends the others.
"""

import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import cloudpickle
from distributed import Client, NannyPlugin, WorkerPlugin

# Sent as code: a scheduler need not have this package.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

PLUGIN_NAME = "hemdag-ssl-error-queue"


def patch_ssl_sockets() -> None:
    """Make this process's SSL sockets, open ones too, clear the error queue before each I/O."""
    if hasattr(ssl.SSLSocket.read, "clears_error_queue"):
        return
    context, buffer = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()

    def wrap_method(method: Callable[..., object]) -> Callable[..., object]:
        @wraps(method)
        def call_method(*arguments: Any, **keywords: Any) -> object:
            # `ssl` does not expose ERR_clear_error, but calls it when it creates an SSLObject.
            # ctypes cannot reach the symbol where OpenSSL is linked statically.
            context.wrap_bio(buffer, buffer, server_side=True)
            return method(*arguments, **keywords)

        vars(call_method)["clears_error_queue"] = True
        return call_method

    for name in ("read", "write", "send"):  # `recv`, `recv_into` and `sendall` call these
        setattr(ssl.SSLSocket, name, wrap_method(getattr(ssl.SSLSocket, name)))


class _WorkerPatch(WorkerPlugin):
    idempotent = True

    def setup(self, worker: object) -> None:
        patch_ssl_sockets()


class _NannyPatch(NannyPlugin):
    idempotent = True

    def setup(self, nanny: object) -> None:
        patch_ssl_sockets()


def patch_cluster(client: Client) -> None:
    """Run `patch_ssl_sockets` on the scheduler, and on all present and future workers."""
    client.run_on_scheduler(patch_ssl_sockets)
    for plugin in (_WorkerPatch(), _NannyPatch()):
        # Raised if a worker dies meanwhile. The plugin is registered, and reaches the others.
        with suppress(OSError):
            client.register_plugin(plugin, PLUGIN_NAME)
