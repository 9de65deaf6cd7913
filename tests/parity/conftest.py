from tests.parity.fixtures import emulation  # noqa: F401
