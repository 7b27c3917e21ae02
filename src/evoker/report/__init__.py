"""Pages, terminal views and figures."""

from evoker.report.page import write_page

__all__ = ["write_page"]
