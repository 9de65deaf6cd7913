"""A paho client that is set up from the settings, keeps reconnecting, and says why it cannot."""

import ssl
import sys
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from twinear.errors import TwinearError
from twinear.monitor.faults import Faults
from twinear.monitor.settings import MqttSettings

_KEEPALIVE_SECONDS = 5  # also how soon a broker that rebooted unseen is noticed
_UNSUPPORTED_PROTOCOL = 0x84
_DEFAULT_RECEIVE_MAXIMUM = 65_535


def make_client(
    settings: MqttSettings,
    faults: Faults,
    *,
    on_connect: Callable[[int], None],
    id_suffix: str = "",
    protocol: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv311,
    on_older_broker: Callable[[], None] | None = None,
) -> Client:
    """Connects once its loop is started. `on_connect` gets the number of unconfirmed messages that the broker takes."""
    client = Client(CallbackAPIVersion.VERSION2, client_id=f"twinear-{settings.name}{id_suffix}", protocol=protocol)
    if settings.username:
        client.username_pw_set(settings.username, settings.password or None)
    if settings.tls:
        client.tls_set_context(_tls_context(settings))
    client.reconnect_delay_set(1, 3)
    address, refused = f"{settings.host}:{settings.broker_port}", False

    def answered(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        nonlocal refused
        refused = reason.is_failure
        if reason.value == _UNSUPPORTED_PROTOCOL and on_older_broker:
            on_older_broker()
        elif refused:
            faults.report("mqtt", f"{address} refused the login: {reason}. Check mqtt.username and mqtt.password.")
        else:
            faults.clear("mqtt")
            on_connect(getattr(properties, "ReceiveMaximum", _DEFAULT_RECEIVE_MAXIMUM))

    def unreachable(client: Client, data: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this while it handles the error, but does not pass it
        cause = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
        remedy = "mqtt.ca_file and the clock" if isinstance(error, ssl.SSLError) else "the broker and the network"
        faults.report("mqtt", f"Cannot reach {address}: {str(cause).rstrip('.')}. Check {remedy}.")

    def disconnected(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure and not refused:
            remedy = "If this lasts, check mqtt.tls, the broker's ACL, and that no other monitor has this mqtt.name"
            faults.report("mqtt", f"Lost the connection to {address}. {remedy}.")

    client.on_connect, client.on_connect_fail, client.on_disconnect = answered, unreachable, disconnected
    client.connect_async(settings.host, settings.broker_port, _KEEPALIVE_SECONDS)
    return client


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file or None)
        # Python 3.13 turns this on, and it refuses an authority made as mosquitto's manual shows, with no key usage.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            key = "cert_file or mqtt.key_file"
            context.load_cert_chain(settings.cert_file, settings.key_file or None, password="")  # never prompt
    except OSError as error:
        raise TwinearError(
            f"Cannot load mqtt.{key}: {error.strerror}", "Give a readable, unencrypted PEM file"
        ) from error
    return context
