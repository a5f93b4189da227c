from storage.conftest import session

__all__ = ["session"]
