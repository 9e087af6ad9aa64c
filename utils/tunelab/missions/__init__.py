"""Graded incidents. All but `measured` need only the standard library and `packaging`."""
