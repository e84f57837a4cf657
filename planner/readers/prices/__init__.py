"""Price files: a user's own CSV, and SkyPilot's catalogues."""

from planner.readers.prices.listing import Listing, PriceList
from planner.readers.prices.reading import read_prices

__all__ = ["Listing", "PriceList", "read_prices"]
