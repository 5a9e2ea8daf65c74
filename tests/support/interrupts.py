"""Presses Ctrl-C at a chosen moment."""

import itertools
import sys


def interrupt(call, moment):
    """Returns False if `call` ended first.

    The moments are those at which Python looks for signals: as a function starts, and after one
    that is written in C.
    """
    moments = itertools.count()

    def watch(frame, event, argument):
        ours = "pycaffe_lite" in frame.f_code.co_filename
        if ours and event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False
