"""Quantisation labels as publishers spell them."""

import re
from typing import NamedTuple

from simulator.domain.names import suggestion
from simulator.errors import InputError
from simulator.readers.model.recipes import RECIPES

_SYNONYMS = {
    "Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M", "MXFP4_MOE": "MXFP4", "FP16": "F16",
    "AWQ": "INT4", "GPTQ": "INT4", "W4A16": "INT4", "4BIT": "INT4", "4-BIT": "INT4",
}  # fmt: skip
_MIX = re.compile(
    r"(?:UD-|MIX-)?(?P<family>I?Q)(?P<bits>[1-68])"
    r"(?P<kind>_(?:K[SLT]{0,2}|XXS|XS|NL|[SM01]))?(?:_?(?:XXL|XL|[SML]))?(?:_R[48])?"
)
_BITS_PER_WEIGHT = re.compile(r"(\d{1,2}(?:\.\d+)?) ?BPW")
_IN_FILE_NAME = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|MXFP4(?:_MOE)?|B?F16|F32|FP8|INT4|AWQ|GPTQ))(?![A-Z0-9])"
)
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
        return not self.is_standard and not re.fullmatch(r"Q\d(_K(_?[ML])?)?", self.text)


def canonical(text: str) -> str:
    upper = re.sub(r"\s*\(.*\)", "", text).strip().upper().replace("UD_", "UD-")
    return _SYNONYMS.get(upper, upper)


def parse_label(typed: str) -> Label:
    text = canonical(typed)
    plain = canonical(text.removeprefix("UD-"))
    if plain in RECIPES:
        return Label(text, plain)
    if (match := _BITS_PER_WEIGHT.search(text)) and 1 <= float(match[1]) <= 16:
        return label_of_bits(text, float(match[1]))
    if match := _MIX.fullmatch(text):
        stem = match["family"] + match["bits"] + (match["kind"] or "")
        return Label(text, stem if stem in RECIPES else _BY_BITS[int(match["bits"])])
    raise InputError(
        f"unknown quantisation {typed!r}.{suggestion(text, RECIPES)} "
        "A publisher's label such as UD-Q4_K_XL, or a figure such as 3.5bpw, works too"
    )


def label_of_bits(text: str, bits_per_weight: float) -> Label:
    nearest = min(_BY_BITS, key=lambda bits: abs(bits + 0.5 - bits_per_weight))
    recipe = {2: "IQ2_M", 3: "IQ3_S"}.get(nearest, _BY_BITS[nearest])
    return Label(text, recipe, bits_per_weight)


def label_in(file_name: str) -> str | None:
    """The label that a file name ends in, if any."""
    name = re.sub(r"_MTP\b|(?<=MXFP4_MOE)_B?F16", "", file_name.upper())
    found = _IN_FILE_NAME.findall(name)
    return canonical(found[-1]) if found else None
