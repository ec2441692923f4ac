"""These facts are what a comparison and a ranking of purchases have to say."""

from enum import Enum, StrEnum, auto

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


class Converted(Note):
    currency: str
    rate: float


class CostOfOwning(Note):
    currency: str
    kwh_price: float | None
    hours_a_day: float
    years: float
    sells: bool


class OwnPricesOnly(Note):
    currency: str


class FamiliesLeftOut(Note):
    engine: str
    families: tuple[str, ...]


class Family(StrEnum):
    KEEP = "keep"
    ADD = "add"
    DESKTOP = "desktop"
    SERVER = "server"
    NO_GPU = "no gpu"
    MAC = "mac"
    STRIX_HALO = "strix halo"
    SPARK = "spark"
    OTHER_UNIFIED = "other unified"
    CANDIDATE = "candidate"


class Bar(Enum):
    NOT_ASKED_FOR = auto()
    OTHER_SYSTEM = auto()


class Loss(Enum):
    DOES_NOT_FIT = auto()
    NO_PRICE = auto()
    OVER_BUDGET = auto()
    BELOW_TARGET = auto()
    UNCHECKED = auto()
    UNUSUAL = auto()
    DEARER = auto()
    AS_FAST = auto()
    SLOWER = auto()
    HARDLY_FASTER = auto()
    GAIN_UNSURE = auto()
    LESS_VALUE = auto()


class WhyNot(Note):
    reason: Loss | Bar
    currency: str
    times_as_fast: float | None  # as the winner
    money: float  # over the budget, or else beyond the winner's cost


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
    sale: float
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
    pass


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
