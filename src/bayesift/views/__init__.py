"""How results look: in a terminal, a notebook, a picture and a page."""
