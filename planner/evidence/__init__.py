"""Predictions against measurements: fitting the coefficients, and measuring their error."""
