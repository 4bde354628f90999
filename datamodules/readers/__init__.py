"""File formats, as people save them."""
