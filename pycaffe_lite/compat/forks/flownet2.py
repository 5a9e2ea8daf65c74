"""What the scripts of FlowNet 2 (lmb-freiburg/flownet2) and its descendants call first."""

from pycaffe_lite.core import log


def set_logging_disabled() -> None:
    """Drops every log line but errors."""
    log.configure(log.ERROR)
