"""How much the levels of each factor differ, and whether they do at all."""
