"""Quantisation labels as publishers spell them."""

import re
from typing import NamedTuple

from simulator.domain.names import suggestion
from simulator.engines.mlx import quantisations as mlx
from simulator.errors import InputError
from simulator.readers.model.recipes import RECIPES

_SYNONYMS = {
    "Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "MXFP4_MOE": "MXFP4", "FP16": "F16",
    "AWQ": "INT4", "GPTQ": "INT4", "W4A16": "INT4",
    "FP32": "F32",
}  # fmt: skip
# Publishers put words of their own before and after the type that a mix is based on.
_MIX = re.compile(
    r"(?:[A-Z]\w{0,7}-)?(?P<family>[IT]?Q)(?P<bits>[1-68])"
    r"(?P<kind>_(?:K[SLT]{0,2}|XXS|XS|NL|[SM01]))?(?:_?(?:XXL|XL|[SML])|V)?(?:[_-][A-Z\d]{1,8}){0,3}"
)
_BITS_PER_WEIGHT = re.compile(r"(\d{1,2}(?:\.\d+)?) ?BPW")
_IN_FILE_NAME = re.compile(
    rf"(?<![A-Z0-9])({mlx.IN_A_NAME}|"
    r"(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|MXFP4(?:_MOE)?|NVFP4|B?F16|FP?32|FP16"
    r"|(?:MX)?FP8|INT[48]|AWQ|GPTQ|W4A16|W8A(?:8|16)|[2-8][- ]?BITS?))(?![A-Z0-9])"
)
# A standard label with dashes or spaces for its underscores, or without them: Q4-K-M, Q4KM.
_RUN_TOGETHER = re.compile(
    r"(?<![A-Z0-9])(?!IQ\d_K)(I?Q\d)[-_ ]?(K|XXS|XS|NL|[SM01])(?:[-_ ]?(XL|[SML]))?"
    r"(?![A-Z0-9_]|\.\d)"
)
_FLOATS = ("F16", "BF16", "F32")
# Formats without a recipe, and the one that stores as many bits.
_ALIKE = {"MXFP8": "FP8", "INT8": "FP8", "W8A8": "FP8", "W8A16": "FP8"}
_BY_BITS = {1: "IQ1_M", 2: "Q2_K_S", 3: "Q3_K_S", 4: "Q4_K_S", 5: "Q5_K_S", 6: "Q6_K", 8: "Q8_0"}


class Label(NamedTuple):
    text: str
    recipe: str  # the nearest standard quantisation
    bits_per_weight: float | None = None

    @property
    def is_standard(self) -> bool:
        return self.text == self.recipe

    @property
    def keeps_dense_bits(self) -> bool:
        """Dynamic and hand-made mixes spend extra bits on what every token reads."""
        if self.is_standard or self.text in _ALIKE:
            return False
        return not re.fullmatch(r"Q\d(_K(_?[ML])?)?", self.text)


def canonical(text: str) -> str:
    upper = re.sub(r"\s*\(.*\)", "", text).strip().upper().replace("UD_", "UD-")
    upper = upper.removeprefix("I1-")  # It says only that an importance matrix was used.
    upper = re.sub(r"^(?:MLX-)?([2-8])[- ]?BITS?$", r"\1BIT", upper)
    of_mlx = mlx.read_label(upper)
    return of_mlx[0] if of_mlx else _SYNONYMS.get(upper, upper)


def parse_label(typed: str) -> Label:
    text = canonical(_with_underscores(typed.upper()))
    if of_mlx := mlx.read_label(text):
        return Label(*of_mlx)
    plain = canonical(text.removeprefix("UD-"))
    if plain in RECIPES:
        return Label(text, plain)
    match = _BITS_PER_WEIGHT.search(text)
    if match and 1 <= float(match[1]) <= 16:
        return label_of_bits(text, float(match[1]))
    if plain in _ALIKE:
        return Label(text, _ALIKE[plain])
    if match := _MIX.fullmatch(text):
        stem = match["family"] + match["bits"] + (match["kind"] or "")
        bases = [recipe for recipe in RECIPES if recipe == stem or text.startswith(f"{recipe}_")]
        return Label(text, max(bases, key=len, default=_BY_BITS[int(match["bits"])]))
    raise InputError(
        f"unknown quantisation {typed!r}.{suggestion(text, RECIPES)} "
        "A publisher's label such as UD-Q4_K_XL, or a figure such as 3.5bpw, works too"
    )


def label_of_bits(text: str, bits_per_weight: float) -> Label:
    nearest = min(_BY_BITS, key=lambda bits: abs(bits + 0.5 - bits_per_weight))
    recipe = {2: "IQ2_M", 3: "IQ3_S"}.get(nearest, _BY_BITS[nearest])
    return Label(text, recipe, bits_per_weight)


def label_in(file_name: str) -> str | None:
    """Find the label that a file name ends in, if any."""
    name = re.sub(r"_MTP\b|(?<=MXFP4_MOE)_B?F16", "", file_name.upper())
    found = [canonical(label) for label in _IN_FILE_NAME.findall(_with_underscores(name))]
    # A float type beside a quantised one is that of the source, or of a few tensors.
    if quantised := [label for label in found if label not in _FLOATS]:
        return quantised[-1]
    if bits := _BITS_PER_WEIGHT.search(name):
        return f"{bits[1]}BPW"
    return found[-1] if found else None


def without_labels(name: str) -> str:
    """Return the rest of a name, in capitals."""
    return _BITS_PER_WEIGHT.sub("", _IN_FILE_NAME.sub("", _with_underscores(name.upper())))


def _with_underscores(text: str) -> str:
    text = re.sub(r"(?<![A-Z0-9])UD[ _.]", "UD-", text)
    return _RUN_TOGETHER.sub(lambda match: "_".join(part for part in match.groups() if part), text)


def is_for_mlx(label: str) -> bool:
    return mlx.is_own_label(label)
