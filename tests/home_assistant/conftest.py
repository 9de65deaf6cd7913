from tests.edge.monitor.conftest import broker, listen, private_state

__all__ = ["broker", "listen", "private_state"]
