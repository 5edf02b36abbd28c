"""One command for each table and figure of the paper."""

import dss_tf  # noqa: F401  It serves the earlier paths of this package's helpers too.
