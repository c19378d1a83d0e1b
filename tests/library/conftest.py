from tests.cli.conftest import netfold

__all__ = ["netfold"]
