"""A study is many runs, with the tables and figures across them."""

from vitspur.study.spec import Study, Sweep, View

__all__ = ["Study", "Sweep", "View"]
