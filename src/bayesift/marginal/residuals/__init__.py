"""What the residuals of a Gaussian fit say about its errors."""
