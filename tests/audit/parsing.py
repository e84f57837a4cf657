"""A source's pools as `audit` reads them, without the timing and the advice that follow."""

from planner.features.audit.options import Parsed
from planner.features.audit.running import pools_of
from planner.features.audit.sources import servers_in
from planner.question.table import parsed


def pools_in(source, **options):
    return pools_of(*servers_in(source), parsed(Parsed, options), None)
