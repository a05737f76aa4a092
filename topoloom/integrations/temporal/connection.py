"""Reaching a Temporal server, and the queue on it where a batch meets its workers."""

import hashlib

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from topoloom.engine.calls import faults
from topoloom.errors import InputError
from topoloom.integrations.batch.tables import FORMAT_VERSION


async def connect(address: str) -> Client:
    """Temporal's own variables, such as `TEMPORAL_NAMESPACE`, give all but the address."""
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot reach Temporal at {address!r}: {faults.describe(error):.200}. "
            "Give a running server's host:port."
        ) from None


def task_queue(database_id: str, fingerprint: str) -> str:
    """A queue for each store and team, so that no worker is handed a task meant for another."""
    digest = hashlib.sha256(f"{database_id} {fingerprint}".encode()).hexdigest()
    return f"topoloom-v{FORMAT_VERSION}-{digest[:16]}"
