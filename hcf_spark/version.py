"""The release's version. The driver refuses executors that have another one."""

__version__ = "0.3.0"
