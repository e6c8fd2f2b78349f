from core.conftest import isolated, ncoh

__all__ = ["isolated", "ncoh"]
