"""The flags of llama.cpp: what each sets, and which ones do not matter.

They are all those of its server, CLI and benchmarks at commit f5e6915c2, and some older ones.
"""

from collections.abc import Callable
from typing import Any

from simulator.engines.flags import Flag, spellings
from simulator.engines.values import pieces_of

_EXPERT_PRODUCT_OPS = ("-1", "27", "28", "29", "31")  # "all", and the products' old and new ids


def _preset(model: str) -> Callable[[str], dict[str, Any]]:
    sizes = {"ubatch": 2048, "batch": 32768, "parallel": 2, "ctx": 2 * 131072}
    return lambda _: {"hf": f"ggml-org/{model}-GGUF", **sizes}


def _offload_policy(text: str) -> dict[str, Any]:
    numbers = pieces_of(text)
    pairs = zip(numbers[::2], numbers[1::2], strict=False)
    kept_on_host = any(op in _EXPERT_PRODUCT_OPS and on == "0" for op, on in pairs)
    return {"op_offload": False} if kept_on_host else {}


LLAMA_FLAGS = (
    Flag("--rpc -rpc", "rpc", "RPC"),  # first, since later flags can name its devices
    Flag("-ngl --gpu-layers --n-gpu-layers", "n_gpu_layers", "N_GPU_LAYERS"),
    Flag("-cmoe --cpu-moe", "cpu_moe", "CPU_MOE", True),
    Flag("-ncmoe --n-cpu-moe", "n_cpu_moe", "N_CPU_MOE"),
    Flag("-ncffn --n-cpu-ffn", "n_cpu_ffn", "N_CPU_FFN"),
    Flag("-ot --override-tensor", "overrides", "OVERRIDE_TENSOR"),
    Flag("-ts --tensor-split", "tensor_split", "TENSOR_SPLIT"),
    Flag("-sm --split-mode", "split_mode", "SPLIT_MODE"),
    Flag("-mg --main-gpu", "main_gpu", "MAIN_GPU"),
    Flag("-dev --device", "devices", "DEVICE"),
    Flag("-c --ctx-size", "ctx", "CTX_SIZE"),
    Flag("-b --batch-size", "batch", "BATCH"),
    Flag("-ub --ubatch-size", "ubatch", "UBATCH"),
    Flag("-fa --flash-attn", "flash_attn", "FLASH_ATTN", bare="on"),
    Flag("-no-fa --no-flash-attn", "flash_attn", "", "off"),
    Flag("-ctk --cache-type-k", "cache_type_k", "CACHE_TYPE_K"),
    Flag("-ctv --cache-type-v", "cache_type_v", "CACHE_TYPE_V"),
    Flag("-nkvo --no-kv-offload", "kv_offload", "NO_KV_OFFLOAD", False),
    Flag("-kvo --kv-offload", "kv_offload", "KV_OFFLOAD", True),
    Flag("-np --parallel", "parallel", "N_PARALLEL"),
    Flag("-kvu --kv-unified", "kv_unified", "KV_UNIFIED", True),
    Flag("-no-kvu --no-kv-unified", "kv_unified", "", False),
    Flag("--kv-unified-per-slot", "ctx_per_slot", "KV_UNIFIED_PER_SLOT"),
    Flag("--swa-full", "swa_full", "SWA_FULL", True),
    Flag("-t --threads", "threads", "THREADS"),
    Flag("-tb --threads-batch", "threads_batch"),
    Flag("--numa", "numa", "NUMA"),
    Flag("-lm --load-mode", "load_mode", "LOAD_MODE"),
    Flag("--no-mmap", "mmap", "NO_MMAP", False),
    Flag("--mmap -mmp", "mmap", "MMAP", True),
    Flag("--mlock", "mlock", "MLOCK", True),
    Flag("-dio --direct-io", "direct_io", "DIO", True),
    Flag("-ndio --no-direct-io", "direct_io", "", False),
    Flag("-lzm --lazy-mode", "lazy_mode", "LAZY_MODE"),
    Flag("--no-op-offload -nopo", "op_offload", "", False),
    Flag("--op-offload", "op_offload", "", True),
    Flag("--no-host", "pinned_host", "NO_HOST", False),
    Flag("--no-repack -nr", "repack", "NO_REPACK", False),
    Flag("--repack", "repack", "REPACK", True),
    Flag("--moe-cache-mib", "moe_cache_mib", "MOE_CACHE_MIB"),
    Flag("--moe-cache-cpu-share", "moe_cache_cpu_share", "MOE_CACHE_CPU_SHARE"),
    Flag("--fit -fit", "fit", "FIT", bare="on"),
    Flag("-fitt --fit-target", "fit_target", "FIT_TARGET"),
    Flag("-fitc --fit-ctx", "fit_ctx", "FIT_CTX"),
    Flag("--override-kv", "override_kv"),
    Flag("-cram --cache-ram", "cache_ram_mib", "CACHE_RAM"),
    Flag("--ctx-checkpoints -ctxcp --swa-checkpoints", "checkpoints", "CTX_CHECKPOINTS"),
    Flag("--spec-type", "spec_type", "SPEC_TYPE"),
    Flag("--spec-default", "spec_default", read=lambda _: {"spec_type": ["ngram-mod"]}, bare="1"),
    Flag("-md --model-draft --spec-draft-model", "draft_model", "SPEC_DRAFT_MODEL"),
    Flag(
        "-hfd -hfrd --hf-repo-draft --spec-draft-hf",
        "draft_repository",
        "SPEC_DRAFT_HF_REPO",
        read=lambda text: {"draft_model": f"hf://{text}"},
    ),
    Flag("--spec-draft-n-max --draft --draft-n --draft-max", "draft_tokens", "SPEC_DRAFT_N_MAX"),
    Flag(
        "-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl",
        "draft_layers",
        "N_GPU_LAYERS_DRAFT",
    ),
    Flag(
        "-cmoed --cpu-moe-draft --spec-draft-cpu-moe", "draft_cpu_moe", "SPEC_DRAFT_CPU_MOE", True
    ),
    Flag(
        "-ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe --spec-draft-ncmoe",
        "draft_n_cpu_moe",
        "SPEC_DRAFT_N_CPU_MOE",
    ),
    Flag("-otd --override-tensor-draft --spec-draft-override-tensor", "draft_overrides"),
    Flag(
        "-ctkd --cache-type-k-draft --spec-draft-type-k",
        "draft_cache_type_k",
        "SPEC_DRAFT_CACHE_TYPE_K",
    ),
    Flag(
        "-ctvd --cache-type-v-draft --spec-draft-type-v",
        "draft_cache_type_v",
        "SPEC_DRAFT_CACHE_TYPE_V",
    ),
    Flag("--spec-draft-n-ubatch", "draft_ubatch", "SPEC_DRAFT_N_UBATCH"),
    Flag("-mmdev --mmproj-device", "mmproj_device"),
    Flag("--gpt-oss-20b-default", "preset", read=_preset("gpt-oss-20b"), bare="1"),
    Flag("--gpt-oss-120b-default", "preset", read=_preset("gpt-oss-120b"), bare="1"),
    Flag("--mmproj -mm", "mmproj", "MMPROJ"),
    Flag("--no-mmproj-offload", "mmproj_offload", "NO_MMPROJ_OFFLOAD", False),
    Flag("--mmproj-offload", "mmproj_offload", "MMPROJ_OFFLOAD", True),
    Flag("-m --model", "model", "MODEL"),
    Flag("-hf -hfr --hf-repo", "hf", "HF_REPO"),
    Flag("-hff --hf-file", "hf_file", "HF_FILE"),
    Flag("-mu --model-url", "model", "MODEL_URL"),
)
# ik_llama.cpp's. Its programs have llama.cpp's names, so these are read for both.
FORK_FLAGS = (
    Flag("-rtr --run-time-repack", "run_time_repack", "", True),
    Flag("-fmoe --fused-moe", "fused_moe", "", True),
    Flag("-no-fmoe --no-fused-moe", "fused_moe", "", False),
    Flag("-mla --mla-use --mla-attn", "mla"),
    Flag("-amb --attention-max-batch --attn-max-batch", "attention_max_mib"),
    Flag("--swa-compress", "swa_compress", "", True),
    Flag("-op --offload-policy", "offload_policy", read=_offload_policy),
)
BENCH_FLAGS = (
    Flag("-p --n-prompt", "n_prompt"),
    Flag("-n --n-gen", "n_gen"),
    Flag("-d --n-depth", "depth"),
)
# Environment variables that are not spelled LLAMA_ARG_*.
OTHER_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "HIP_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "ROCR_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "GGML_VK_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY": Flag("", "managed_memory", "", True),
    "GGML_CUDA_DISABLE_GRAPHS": Flag("", "graphs", "", False),
    "GGML_OP_OFFLOAD_MIN_BATCH": Flag("", "upload_from_tokens"),
    "LLAMA_ARG_DRAFT_MAX": Flag("", "draft_tokens"),
    "LLAMA_ARG_MODEL_DRAFT": Flag("", "draft_model"),
}

# These change speed or memory in ways that are not modelled.
WARNED = spellings("""
    --lora --lora-scaled -devd --device-draft --spec-draft-device -cd --ctx-size-draft -C --cpu-mask
    -Cr --cpu-range -Cb --cpu-mask-batch -Crb --cpu-range-batch --embedding --embeddings -embd
    --reranking --rerank --mmproj-url -mmu --shard --ple -td --threads-draft --spec-draft-threads
    -tbd --threads-batch-draft --spec-draft-threads-batch -bs --backend-sampling -pps -tgs
    --spec-draft-cpu-mask -Cd --cpu-mask-draft --spec-draft-cpu-range -Crd --cpu-range-draft
    --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft --spec-synth-len --spec-synth-rates
    --server-base -dr --docker-repo --embd-gemma-default --fim-qwen-1.5b-default
    --fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec --fim-qwen-14b-spec
    --fim-qwen-30b-default --vision-gemma-4b-default --vision-gemma-12b-default GGML_CUDA_NO_PINNED
""")
# Of the flags that follow, those that llama-bench takes too.
BENCH_HARMLESS = spellings("""
    -r --repetitions --prio --delay -o --output -oe -v --verbose --progress --no-warmup -hft
    --hf-token --offline --output-err -pg -C --cpu-mask --cpu-strict --poll -embd --embeddings
    -h --help --version --list-devices
""")
# Sampling, serving, templates and logging.
HARMLESS = spellings("""
    --host --port --api-key --api-key-file -a --alias --jinja --no-jinja --chat-template
    --chat-template-file --chat-template-kwargs --reasoning --reasoning-format
    --reasoning-budget --reasoning-effort -rea --temp --temperature --top-k --top-p --min-p
    --typical --top-nsigma --repeat-penalty --repeat-last-n --presence-penalty
    --frequency-penalty --dry-multiplier --dry-base --xtc-probability --xtc-threshold --mirostat
    --samplers --sampling-seq -s --seed -n --n-predict --predict -p --prompt -f --file -sys
    --system-prompt -i --interactive -cnv -no-cnv --conversation --no-conversation -st
    --single-turn -if --interactive-first --color -co -v --verbose -lv --verbosity
    --log-verbosity --log-file --log-colors --log-disable --log-prefix --log-timestamps
    --metrics --slots --no-slots --props --no-webui --webui --path --prio --prio-batch --poll
    --poll-batch --cpu-strict --no-warmup --warmup --warmup-batch -wb -cb --cont-batching -nocb
    --no-cont-batching --cache-reuse -cms --checkpoint-min-step --cache-idle-slots
    --cache-prompt --no-cache-prompt --slot-save-path --context-shift --no-context-shift --keep
    -to --timeout --threads-http --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale
    --yarn-orig-ctx --models-dir --models-max --models-preset --no-mmproj --offline --hf-token
    -hft -r --repetitions --reverse-prompt -o --output -oe --progress --delay --no-perf --perf
    --special -sp --ignore-eos --simple-io --no-display-prompt --grammar --grammar-file
    --json-schema -e --escape --check-tensors -dt --defrag-thold --sleep-idle-seconds
    --draft-min --draft-p-min --spec-draft-n-min --spec-draft-p-min -npp -ntg -npl
    --image-min-tokens --image-max-tokens --ui --no-ui --no-cache-idle-slots --draft-n-min
    --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast --log-jsonl
    --no-log-prefix --no-log-timestamps --sampler-seq --top-n-sigma --typical-p --dry-allowed-length
    --dry-penalty-last-n --dry-sequence-breaker --dynatemp-range --dynatemp-exp --mirostat-lr
    --mirostat-ent -j -jf --json-schema-file --mmproj-auto --no-mmproj-auto --tags --reuse-port
    --cors-origins --api-prefix --ui-config --webui-config --ui-mcp-proxy --webui-mcp-proxy --tools
    --ssl-key-file --ssl-cert-file --media-path --models-autoload --no-models-autoload -sps
    --slot-prompt-similarity --reasoning-budget-message --reasoning-preserve --no-reasoning-preserve
    --prefill-assistant --no-prefill-assistant --spec-ngram-mod-n-min --spec-ngram-mod-n-max
    --spec-ngram-mod-n-match -pg -h --help --usage --version -cl --cache-list --completion-bash
    --list-devices --verbose-prompt --display-prompt --cpu-strict-batch -lcs --lookup-cache-static
    -lcd --lookup-cache-dynamic --show-timings --no-show-timings -sysf --system-prompt-file -bf
    --binary-file --no-escape -ptc --print-token-count --prompt-cache --prompt-cache-all
    --prompt-cache-ro -mli --multiline-input --in-prefix-bos --in-prefix --in-suffix --spm-infill
    --adaptive-target --adaptive-decay -l --logit-bias --pooling --embd-normalize -gan --grp-attn-n
    -gaw --grp-attn-w -ns --sequences --image --audio --video --mtmd-batch-max-tokens --video-fps
    --video-timestamp-interval --video-ffmpeg-dir -fitp --fit-print --control-vector
    --control-vector-scaled --control-vector-layer-range --lora-init-without-apply --junk
    --output-file --output-format --output-err --cors-methods --cors-headers --cors-credentials
    --no-cors-credentials --ui-config-file --webui-config-file --no-ui-mcp-proxy
    --no-webui-mcp-proxy --ui-mcp-proxy-allow-private-urls --tools-runtime
    --allow-unauthenticated-tools --mcp-servers-config --mcp-servers-json -ag --agent -no-ag
    --no-agent --connect --connect-code --sse-ping-interval --media-allow-private-urls
    --models-memory-margin --skip-chat-parsing --no-skip-chat-parsing --no-log-jsonl
    --log-prompts-dir --log-verbose --tts-lang --tts-voice --spec-draft-cpu-strict
    --cpu-strict-draft --spec-draft-prio --prio-draft --spec-draft-poll --poll-draft
    --spec-draft-cpu-strict-batch --cpu-strict-batch-draft --spec-draft-prio-batch
    --prio-batch-draft --spec-draft-poll-batch --poll-batch-draft --spec-draft-p-split
    --draft-p-split --spec-draft-backend-sampling --no-spec-draft-backend-sampling
    --spec-draft-sampling --spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits
    --spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits
    --spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits
    --spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits
""")
# The variables of harmless flags, where they are not named after the flag.
_HARMLESS_VARIABLES = spellings("""
    CHECKPOINT_MIN_SPACING_NT ROPE_SCALING_TYPE FIT_ESTIMATE STATIC_PATH ENDPOINT_METRICS
    ENDPOINT_PROPS ENDPOINT_SLOTS NO_ENDPOINT_SLOTS THINK THINK_BUDGET THINK_BUDGET_MESSAGE
""")


def is_listed_variable(name: str) -> bool:
    """Tell whether llama.cpp reads this variable, although it sets nothing here."""
    flag = flag_of_variable(name)
    is_named_apart = name.removeprefix("LLAMA_ARG_") in _HARMLESS_VARIABLES
    return is_named_apart or flag in HARMLESS or flag in WARNED


def flag_of_variable(name: str) -> str:
    return "--" + name.removeprefix("LLAMA_ARG_").lower().replace("_", "-")
