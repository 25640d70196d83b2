"""A small effect of every column, in every model. Given its variance, it whitens the rows."""
