"""Opens a session on a cluster. Dask and asyncio are imported only then, as they slow a start."""

from typing import Any

from smalti.engine.session import Session
from smalti.errors import DeviceError, Error

_CONNECT_SECONDS = 10


def require_dask() -> None:
    try:
        import distributed  # noqa: F401
    except ImportError:
        raise Error('Dask is not installed: in the Smalti folder, run `pip install ".[cluster]"`') from None


def open_cluster_session(client: Any, scheduler: str | None, devices: str, **options: Any) -> Session:
    """Through the caller's client, or else through one of its own to the scheduler at an address."""
    require_dask()
    from smalti.distributed.session import ClusterSession

    if scheduler is None:
        return ClusterSession(client, devices, **options)
    client = connect_to(scheduler)
    try:
        return ClusterSession(client, devices, owns_client=True, **options)
    except BaseException:
        client.close()
        raise


def connect_to(address: str) -> Any:
    """A client. For a tls:// address, Dask takes the certificates from its own configuration."""
    require_dask()
    import asyncio

    from distributed import Client, Security
    from distributed.comm import connect

    async def greet() -> None:
        """A client would wait for ever on a port that accepts a connection and then says nothing."""
        secured = Security().get_connection_args("client")
        (await asyncio.wait_for(connect(address, _CONNECT_SECONDS, **secured), _CONNECT_SECONDS + 1)).abort()

    if not address.strip():  # Dask would start a cluster of its own
        raise DeviceError("the scheduler's address is empty: write it as tcp://HOST:PORT")
    try:
        asyncio.run(greet())
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # bad addresses and certificates raise all kinds
        reason = " ".join(str(error).split()) or "it does not answer"
        raise DeviceError(f"cannot reach the Dask scheduler at {address}: {reason}") from error
