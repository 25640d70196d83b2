"""From a table and a formula to terms, columns and rows; and the same encoding for new data."""
