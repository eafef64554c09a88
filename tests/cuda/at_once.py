"""A pytest plugin that prints each failure as it happens, in case the run is killed."""

import pytest


class _Printer:
    def __init__(self, config):
        self._config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self._config.get_terminal_writer()
            terminal.write(f"\n{report.nodeid}\n{report.longreprtext}\n", flush=True)


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Printer(config))
