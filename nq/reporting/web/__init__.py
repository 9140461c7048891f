"""The report's page, styles and scripts."""
