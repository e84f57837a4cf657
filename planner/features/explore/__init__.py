"""A local server: a page that plans again at every change, and a JSON API."""
