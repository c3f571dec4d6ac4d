"""DITL, KLITL and weighted kernel ridge."""
