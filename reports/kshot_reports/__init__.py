"""Statistics, tables, figures and the report page. This package never imports torch."""
