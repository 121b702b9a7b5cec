"""A small masked plan with two tables, two interim readings and a last one."""

from msgspec.structs import replace

from panstream.config.budget import BudgetConfig
from panstream.config.values import Span
from panstream.core.budget.circle import WHOLE
from panstream.core.cells.masked import Masked
from panstream.core.keeper.readings import CappedSum, Occupied, Pattern
from panstream.core.plan import Allowance, Layout
from panstream.core.prices import Rho
from panstream.windows.engine import Engine
from tests.support.core import DAY, drawing, seeded

TABLE = Masked(size=64, bits=16, guard=4, lane=0)
_NANOS = 10_000_000


def _plan():
    query = drawing().with_keeper()
    budget = BudgetConfig.model_validate({"epsilon": 4, "period": "1d"})
    plan = Engine([query], entropy=seeded(0), budget=budget).opener.plan(query, Span(0, DAY), {})
    layout = Layout(
        0,
        TABLE.slots,
        False,
        (TABLE, replace(TABLE, bits=32)),
        arcs=WHOLE,
        interim_readings=(Occupied((0,), _NANOS),),
        final_readings=(Pattern((0, 1), _NANOS), CappedSum((1,), _NANOS, cap=9)),
    )
    plan = replace(plan, allowance=Allowance.of(0, Rho(2 * _NANOS), _NANOS, 2))
    return plan.narrowed(replace(plan.groups[0], layout=layout))


PLAN = _plan()
