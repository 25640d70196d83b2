"""Missing cells: what a row's other cells, and a column's other rows, say about them."""
