"""Pages, terminal views, tables and figures."""

from evoker.report.page import write_page
from evoker.report.tables import export

__all__ = ["export", "write_page"]
