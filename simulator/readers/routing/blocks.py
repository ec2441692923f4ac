"""Match a file's layers with a model's blocks."""

from pathlib import Path

from simulator.domain.blocks import block_ranges
from simulator.domain.model import Model
from simulator.errors import InputError


def layers_by_block(model: Model, layers: set[int], path: Path) -> list[int]:
    """Give the file's number for each block with experts.

    A file may number the blocks as the model does, or count only those with experts. Blocks that
    do not run, such as an MTP head, may be there too.
    """
    blocks = model.moe_blocks
    if layers == set(range(len(blocks))):
        return sorted(layers)
    running = layers - set(range(model.n_running_blocks, model.n_blocks))
    # A few blocks from here and there are a sample. The first so many are a shorter model.
    is_shorter = len(running) < len(blocks) and running == set(blocks[: len(running)])
    if is_shorter or not running <= set(blocks):
        raise InputError(
            f"{path} has {len(layers)} layers ({block_ranges(layers)}), but {described(model)}. "
            "Is it from another model?"
        )
    return list(blocks)


def described(model: Model) -> str:
    blocks = model.moe_blocks
    return f"{model.name} has {len(blocks)} blocks with experts ({block_ranges(set(blocks))})"


def no_such_expert(model: Model, expert: int, where: object) -> InputError:
    return InputError(
        f"{where} names expert {expert}, but {model.name} has {model.n_experts} experts a block, "
        f"numbered 0 to {model.n_experts - 1}"
    )
