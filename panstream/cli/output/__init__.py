"""The commands that write a file: a page, a table or a config."""
