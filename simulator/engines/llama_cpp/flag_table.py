"""The flags of llama.cpp: what each sets, and which ones do not matter."""

from simulator.engines.flags import Flag, spellings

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
    Flag("--spec-type", "spec_type", "SPEC_TYPE"),
    Flag("-md --model-draft --spec-draft-model -hfd --hf-repo-draft", "draft_model", "MODEL_DRAFT"),
    Flag("--spec-draft-n-max --draft --draft-n --draft-max", "draft_tokens", "SPEC_DRAFT_N_MAX"),
    Flag("-cmoed --cpu-moe-draft --spec-draft-cpu-moe", "draft_cpu_moe", "", True),
    Flag("--mmproj -mm", "mmproj", "MMPROJ"),
    Flag("--no-mmproj-offload", "mmproj_offload", "NO_MMPROJ_OFFLOAD", False),
    Flag("--mmproj-offload", "mmproj_offload", "MMPROJ_OFFLOAD", True),
    Flag("-m --model", "model", "MODEL"),
    Flag("-hf -hfr --hf-repo", "hf", "HF_REPO"),
    Flag("-hff --hf-file", "hf_file", "HF_FILE"),
    Flag("-mu --model-url", "model", "MODEL_URL"),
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
}

# These change speed or memory in ways that are not modelled.
WARNED = spellings("""
    --lora --lora-scaled --control-vector -devd --device-draft -ngld --gpu-layers-draft
    --n-gpu-layers-draft --spec-draft-ngl --spec-draft-device -otd --override-tensor-draft
    -ncmoed --n-cpu-moe-draft -ctkd -ctvd -cd --ctx-size-draft -C --cpu-mask -Cr --cpu-range
    --embedding --embeddings --reranking -pg --mmproj-url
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
    --no-cont-batching --cache-reuse -cram --cache-ram --ctx-checkpoints --swa-checkpoints
    --cache-prompt --no-cache-prompt --slot-save-path --context-shift --no-context-shift --keep
    -to --timeout --threads-http --rope-scaling --rope-scale --rope-freq-base --rope-freq-scale
    --yarn-orig-ctx --models-dir --models-max --models-preset --no-mmproj --offline --hf-token
    -hft -r --repetitions --reverse-prompt -o --output -oe --progress --delay --no-perf --perf
    --special -sp --ignore-eos --simple-io --no-display-prompt --grammar --grammar-file
    --json-schema -e --escape --check-tensors -dt --defrag-thold --sleep-idle-seconds
    --draft-min --draft-p-min --spec-draft-n-min --spec-draft-p-min -npp -ntg -npl
    --image-min-tokens --image-max-tokens --ui --no-ui
""")
