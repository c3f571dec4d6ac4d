"""Tables in files, as people save and type them."""
