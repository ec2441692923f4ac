"""ik_llama.cpp's own flags. Its programs have llama.cpp's names, so these are read for both."""

from typing import Any

from simulator.engines.flags import Flag, spellings
from simulator.engines.values import pieces_of

_EXPERT_PRODUCT_OPS = ("-1", "27", "28", "29", "31")  # "all", and the products' old and new ids


def _offload_policy(text: str) -> dict[str, Any]:
    numbers = pieces_of(text)
    pairs = zip(numbers[::2], numbers[1::2], strict=False)
    kept_on_host = any(op in _EXPERT_PRODUCT_OPS and on == "0" for op, on in pairs)
    return {"op_offload": False} if kept_on_host else {}


FLAGS = (
    Flag("-rtr --run-time-repack", "run_time_repack", "", True),
    Flag("-fmoe --fused-moe", "fused_moe", "", True),
    Flag("-no-fmoe --no-fused-moe", "fused_moe", "", False),
    Flag("-mla --mla-use", "mla"),
    Flag("-amb --attention-max-batch", "attention_max_mib"),
    Flag("--swa-compress", "swa_compress", "", True),
    Flag("-op --offload-policy", "offload_policy", read=_offload_policy),
)
SETTINGS = frozenset(flag.setting for flag in FLAGS)
WARNED = spellings("""
    -ser --smart-expert-reduction -no-ooae -mqkv -muge -ger -gr --defer-experts -sas -khad
""")
