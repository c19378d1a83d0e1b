from tests.cli.conftest import netfold  # noqa: F401
