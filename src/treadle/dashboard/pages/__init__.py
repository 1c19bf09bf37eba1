"""What the pages show, read from the store.

A module with a `show` is a page, and its template has the same name. The others are parts of pages.
"""
