"""What is asked of a fit, worked out from its record as labelled tables."""
