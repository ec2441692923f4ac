"""What several users get of one machine."""

from collections.abc import Iterator, Sequence

from simulator.domain.notes import Note
from simulator.presentation.blocks import Line, figure
from simulator.studies.prediction.notes import BusyUsers
from simulator.studies.prediction.record import Prediction
from simulator.studies.waiting import Pace, SharedWaiting
from simulator.units import duration


def people(count: int) -> str:
    return "1 user" if count == 1 else f"{count:,} users"


def decode_shown(prediction: Prediction) -> Pace:
    """With users, a table or a plot gives the speed of each."""
    shared, decode = prediction.workload, prediction.decode
    if isinstance(shared, SharedWaiting):
        return shared.served
    return Pace(decode.tok_s, decode.low, decode.high)


def summed(assumptions: Sequence[Note]) -> str:
    """Qualify a speed that is not each user's."""
    return ", summed over the users" if BusyUsers() in assumptions else ""


def waits(shared: SharedWaiting) -> Iterator[Line]:
    yield Line(
        f"A first token typically takes {duration(shared.wait_s)}, one in ten takes "
        f"{duration(shared.wait_p90_s)} or more, and the longest {duration(shared.wait_longest_s)}."
    )
    if shared.slots < shared.users:
        served = "One is" if shared.slots == 1 else f"{shared.slots} are"
        queue = (
            f"{served} served at a time, and the others queue. Counting that, each gets "
            f"{figure(shared.served.tok_s)} tok/s."
        )
        if shared.evicted_turns:
            queue += (
                f" In {shared.evicted_turns} of each user's turns the cached prompt was evicted, "
                "so the whole conversation is read again."
            )
        yield Line(queue)
