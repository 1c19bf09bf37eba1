"""Each module reads what one page shows. Its template has the same name."""
