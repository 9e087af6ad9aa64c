"""Reading traces of real traffic, as people save them."""
