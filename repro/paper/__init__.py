"""The measurements behind the paper's tables, and the report that judges its claims."""
