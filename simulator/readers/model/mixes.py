"""Estimate the tensor types of a publisher's own mix from its label, size and type counts.

What matters is the split: every token reads all the dense weights but few experts, and only the
experts move with --n-cpu-moe. So the dense types are settled first and the experts take the rest.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from simulator.domain import ggml_types
from simulator.domain.tensors import Role, Tensor
from simulator.errors import InputError
from simulator.readers.model.labels import Label
from simulator.readers.model.recipes import RECIPES, retype
from simulator.units import GIB

SIZE_TOLERANCE = 0.004  # published sizes are rounded, and some include the header
_WIDE_ENDS = ("Q3_K_XL", "Q4_K_L", "Q5_K_L", "Q6_K_L")  # with embedding and output in Q8_0
_CODEBOOK_LADDER = {
    name: ggml_types.bits(name)
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_XS", "Q5_K", "Q6_K", "Q8_0")
}


def estimate_mix(
    untyped: Sequence[Tensor],
    standard: Callable[[str], Sequence[Tensor]],
    label: Label,
    size_bytes: float | None,
    lean_mixes: bool,
    type_counts: Mapping[str, int],
) -> tuple[Tensor, ...]:
    """`standard` gives the tensors under a standard recipe.

    With `lean_mixes`, this model's mixes keep dense weights near 4 bits instead of near 8.
    """
    tensors = list(standard(label.recipe))
    free = [i for i, tensor in enumerate(untyped) if not tensor.type]
    experts = [i for i in free if untyped[i].role == Role.EXPERT]
    tables = [i for i in free if untyped[i].name.startswith("per_layer_token_embd")]
    dense = sorted(set(free) - set(experts) - set(tables))
    if experts and label.recipe in RECIPES:
        richer = standard(_richer_recipe(label, lean_mixes))
        surplus = (size_bytes or 0) - sum(tensor.n_bytes for tensor in tensors)
        extra = sum(max(richer[i].n_bytes - tensors[i].n_bytes, 0) for i in dense)
        if type_counts and not label.is_standard:
            _deal_counts(tensors, dense, type_counts)
        elif label.keeps_dense_bits or (not lean_mixes and surplus > extra / 2):
            for i in dense:
                tensors[i] = max(tensors[i], richer[i], key=lambda tensor: tensor.n_bytes)
    if size_bytes is None and label.text in _WIDE_ENDS:
        for i in free:
            if untyped[i].block is None:
                tensors[i] = retype(tensors[i], "Q8_0")
    if size_bytes is not None:
        stretchy = experts or [i for i in dense if untyped[i].block is not None] or free
        _stretch(tensors, stretchy, size_bytes, label)
    return tuple(tensors)


def _richer_recipe(label: Label, lean_mixes: bool) -> str:
    low_bits = ggml_types.bits(RECIPES[label.recipe].base) < 4 and label.text.startswith("UD-")
    if lean_mixes and label.text.startswith("UD-"):
        return "Q4_K_M"
    return "Q5_K_M" if low_bits or label.bits_per_weight else "Q8_0"


def _deal_counts(tensors: list[Tensor], dense: list[int], type_counts: Mapping[str, int]) -> None:
    """Publishers give their most precise types to the smallest tensors, and to the output."""
    fixed = Counter(tensor.type for tensor in tensors if tensor.type in ("F32", "I32"))
    deck = sorted((Counter(type_counts) - fixed).elements(), key=ggml_types.bits, reverse=True)
    for i, name in zip(sorted(dense, key=lambda i: tensors[i].params), deck, strict=False):
        if tensors[i].name == "output.weight":
            name = max(name, "Q6_K", key=ggml_types.bits)
        tensors[i] = retype(tensors[i], name)


def _stretch(tensors: list[Tensor], chosen: list[int], size_bytes: float, label: Label) -> None:
    """Scale the chosen tensors so that the file has its known size."""
    now = sum(tensors[i].n_bytes for i in chosen)
    wanted = size_bytes - (sum(tensor.n_bytes for tensor in tensors) - now)
    params = sum(tensors[i].params for i in chosen)
    if not params or not 1 <= 8 * wanted / params <= 33:
        raise InputError(
            f"this model's {label.text} file cannot be {size_bytes / GIB:.2f} GiB: "
            "that leaves under 1 or over 32 bits a weight"
        )
    for i in chosen:
        tensor = Tensor(*tensors[i][:3], round(tensors[i].n_bytes * wanted / now))
        if label.recipe.startswith("IQ"):
            own = 8 * tensor.n_bytes / tensor.params
            nearest = min(_CODEBOOK_LADDER, key=lambda name: abs(_CODEBOOK_LADDER[name] - own))
            tensor = tensor._replace(type=retype(tensor, nearest).type)
        tensors[i] = tensor
