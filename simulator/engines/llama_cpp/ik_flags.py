"""ik_llama.cpp's own options, from common/common.cpp and its llama-bench at commit 8337e4cd3."""

from typing import Any

from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.llama_cpp.flag_table import FORK_FLAGS, HARMLESS, WARNED


def _margin(text: str) -> dict[str, Any]:
    return {} if text == "0" else {"fit_target": [text]}  # 0 stands for the default


_FLAGS = (
    Flag("--fit", "fit", "", True),
    Flag("--fit-margin", "fit_target", read=_margin),
    Flag("--ctx-checkpoints -ctx-ckpt", "checkpoints"),
    Flag("-okv", "override_kv"),
    Flag(
        "-mtp --multi-token-prediction",
        "mtp",
        read=lambda _: {"spec_type": ["draft-mtp"]},
        bare="1",
    ),
)
_WARNED = spellings("""
    -ser --smart-expert-reduction -no-ooae --no-offload-only-active-experts -mqkv --merge-qkv -muge
    --merge-up-gate-experts --merge-up-gate-exps -ger --grouped-expert-routing -no-gr
    --no-graph-reuse --defer-experts -sas --scheduler-async -khad --k-cache-hadamard -vhad
    --v-cache-hadamard -no-fug --no-fused-up-gate -no-mmad --no-fused-mul-multiadd -rcache
    --rope-cache --max-gpu -gfm --gpu-fit-margin -cuda --cuda-params -draft --draft-params
    --prefetch-experts -wgt --worst-graph-tokens -thp --transparent-huge-pages -smgs
    --split-mode-graph-scheduling -smf32 --split-mode-f32 -grt --graph-reduce-type -gap
    --graph-attn-precision -mea --max-extra-alloc -ictk --indexer-cache-type-k -ctk-first
    --cache-type-k-first -ctk-last --cache-type-k-last -ctv-first --cache-type-v-first -ctv-last
    --cache-type-v-last -mtprot --mtp-requantize-output-tensor -dsa --dsa -fidx --fused-indexer-topk
    -dsatk --dsa-top-k --spec-stage --spec-autotune --spec-ckpt-mode --recurrent-ckpt-mode
    --cfg-scale -tgb --threads-gen-batch
""")
# -gr, -smf16 and -fdn ask for what it does anyway.
_HARMLESS = spellings("""
    -gr --graph-reuse -smf16 --split-mode-f16 -fdn --fused-delta-net -no-mtp
    --no-multi-token-prediction -tm --threads-mtmd --mtmd-kq-type -nrep --n-repetitions
    --sweep-stride --sweep-memory --adaptive-updt-w-cur --suffix-pattern-len --suffix-max-depth
    --suffix-corpus --prefetch-experts-threads -vq --validate-quants --banned-string-file --banned-n
    --allowlist-unicode-rule --allowlist-pieces --allowlist-keyword --allowlist-keyword-delay
    --expiring-logit-bias-file --send-done --reasoning-tokens --sql-save-file --sqlite-zstd-ext-file
    --peg -ptcall --parallel-tool-calls -ctx-ckpt-i --ctx-checkpoints-interval -ctx-ckpt-t
    --ctx-checkpoints-tolerance -ctx-ckpt-e --ctx-checkpoints-eviction -crs --cache-ram-similarity
    -cram-n-min --cache-ram-n-min --minilog -gp --print-overrides --moe-cache-policy
""")
# Wrappers and older builds of llama.cpp have these too, so they do not tell the fork.
_HARMLESS_AND_COMMON = spellings("""
    -dr --dry-run -w --tfs --penalize-nl --attention --spec-replace --cfg-negative-prompt
    --cfg-negative-prompt-file --infill -dkvc --dump-kv-cache -ld --logdir -spf --log-format
    -ps --p-split --embd-output-format --embd-separator
""")
SYNTAX = Syntax(
    flags=_FLAGS,
    harmless=_HARMLESS | _HARMLESS_AND_COMMON,
    warned=_WARNED,
    model_flag="-m",
    passed_on=HARMLESS | WARNED,
    bench_lists_overrides=False,
)
# A command with one of these is the fork's, since llama.cpp would stop at it.
TELLING = (
    {spelling for flag in FORK_FLAGS for spelling in flag.spellings.split()}
    | {"--fit-margin", "-ctx-ckpt", "-okv", "-mtp", "--multi-token-prediction"}
    | _HARMLESS
    | _WARNED - {"--cfg-scale"}
)
