"""What is assumed about a model, or doubtful in it. A `label` is 'name:quant'."""

from simulator.domain.notes import Note


class DefaultQuant(Note):
    quant: str


class EstimatedMix(Note):
    quant: str
    size_gib: float | None


class Requantised(Note):
    quant: str
    file_quant: str


class UnknownTensorTypes(Note):
    type_ids: tuple[int, ...]


class BorrowedShapes(Note):
    name: str
    entry: str
    has_own_context: bool


class FineTune(Note):
    """A name that is not listed is taken as a fine-tune of one that is."""

    name: str
    base: str


class Pruned(Note):
    name: str
    base: str
    experts: int
    base_experts: int


class ShapedFromName(Note):
    """Nothing is known of the model but the sizes in its name."""

    name: str
    sizes: str
    like: str


class Hypothetical(Note):
    name: str
    like: str
    blocks: int
    experts_used: int
    experts: int


class FromConfig(Note):
    checkpoint_format: str
    has_projector: bool


class GuessedShapes(Note):
    """Its config has a model_type that is not known, so only its keys shaped it."""

    name: str
    model_type: str
    guesses: tuple[str, ...]


class IgnoredKeys(Note):
    keys: tuple[str, ...]


class AbsentFile(Note):
    """The catalogue stands in for a file that is not on this disk."""

    path: str
    label: str


class RecognisedModel(Note):
    """A log or a table describes its model without a path."""

    title: str
    label: str


class UnreadablePath(Note):
    path: str


class OtherModelNamed(Note):
    named: str
    given: str
    used: str


class OtherQuantNamed(Note):
    quant: str
    size_gib: float | None
    given: str
    used: str


class UncheckedArchitecture(Note):
    architecture: str


class NoContextLength(Note):
    taken: int


class WindowWithoutBlocks(Note):
    """The file names a sliding window, but not the blocks that use it."""


class MtpBlockStandsIn(Note):
    """The file has no MTP block, so one like its last block is taken."""


class TypicalRouting(Note):
    """No trace of this model is known, so figures from other models stand in."""


class FittedRouting(Note):
    """The shipped figures were fitted to other people's texts on this model."""


class StatedSkew(Note):
    """Tokens choose independently, by Zipf's law. A skew of 0 is uniform."""

    skew: float


class ReplayedTrace(Note):
    file: str
    tokens: int


class CountedRouting(Note):
    """Counts have no order in time, so the model's shipped locality stands in, or the default."""

    file: str
    has_own_locality: bool


class RoutingDoubt(Note):
    """A warning about the user's routing, which goes when other routing replaces it."""


class ShortTrace(RoutingDoubt):
    tokens: int


class OtherNumberTraced(RoutingDoubt):
    traced: int
    used: int


class HighExpertsUnused(RoutingDoubt):
    highest: int
    experts: int


class SomeBlocksCounted(RoutingDoubt):
    counted: int
    blocks: int
