"""These facts are what a comparison and a ranking of purchases have to say."""

from enum import Enum, auto

from simulator.domain.notes import Note


class LeftOut(Note):
    refusal: str


class AboutEntry(Note):
    """This warning is about one entry of a configuration file."""

    entry: str
    warning: Note


class Condition(Enum):
    """These hold for a whole ranking."""

    RATED_WATTS = auto()
    REMOTES_IGNORED = auto()
    BUDGET_NEEDS_PRICES = auto()
    CURRENCY_ASSUMED = auto()


class Ranking(Note):
    condition: Condition


class StarterPrices(Note):
    first_month: str
    last_month: str


class OwnPricesOnly(Note):
    currency: str


class MacsLeftOut(Note):
    items: tuple[str, ...]  # that the user priced
    are_builds_ranked: bool


class Drawback(Enum):
    HEADLESS = auto()
    DATA_CENTRE_DRIVER = auto()
    MODDED = auto()
    OLD_CUDA = auto()
    OLD_ROCM = auto()
    INTEL = auto()
    MORE_POWER = auto()
    SERVER_BOARD = auto()
    TWO_FREE_SLOTS = auto()
    USED = auto()
    LITTLE_RAM = auto()
    RAISED_LIMIT = auto()


class Caveat(Note):
    drawback: Drawback
    card: str = ""


class OtherBackend(Note):
    backend: str


class SeveralCards(Note):
    count: int


class FixedMemory(Note):
    vendor: str


class Unchecked(Note):
    feature: str


class Verdict(Note):
    budget: float | None
    target_tok_s: float | None
    currency: str


class Buy(Verdict):
    name: str
    is_addition: bool
    price: float
    has_starter_prices: bool
    is_unusual: bool
    objective: str
    speed: float  # tokens, requests or workloads a second
    tok_s: tuple[float, float, float]  # of decode: the prediction, and the ends of its range
    has_users: bool  # who each get that
    times_as_fast: tuple[float, float, float] | None  # likewise, if the present machine works
    models: int
    then_fitting: tuple[str, ...]  # the models that do not fit today
    unchecked: tuple[str, ...]


class BuyToRun(Verdict):
    name: str
    is_addition: bool
    price: float
    model: str
    tok_s: tuple[float, float, float]  # with its range
    points_gained: float | None


class NoBetterModel(Verdict):
    model: str


class AlreadyFastEnough(Verdict):
    pass


class NoPrices(Verdict):
    pass


class NothingFaster(Verdict):
    pass


class GainTooSmall(Verdict):
    name: str
    gain: float


class GainTooUnsure(Verdict):
    name: str
    gain: float
    low: float
    high: float


class NothingWillDo(Verdict):
    has_machine: bool


class BreakEven(Note):
    runner_up: str
    price: float  # that decides between it and the pick
    currency: str


class WinsIfCheaper(BreakEven):
    present_price: float
    lead: float | None = None  # in speed, of one beyond the budget
    is_hardly_faster: bool = False


class AsFastWithCaveats(BreakEven):
    pass


class WinsIfPickIsDearer(BreakEven):
    pick: str
    lag: float
