"""The flags of llama.cpp and its forks: what each sets, and which ones do not matter."""

from typing import NamedTuple


class Flag(NamedTuple):
    """`spellings` start with the one to print. A flag with `sets` takes no value."""

    spellings: str
    setting: str
    variable: str = ""  # after LLAMA_ARG_
    sets: bool | str | None = None


LLAMA_FLAGS = (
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
    Flag("-fa --flash-attn", "flash_attn", "FLASH_ATTN"),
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
    Flag("--fit -fit", "fit", "FIT"),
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
IK_FLAGS = (
    Flag("-rtr --run-time-repack", "run_time_repack", "", True),
    Flag("-fmoe --fused-moe", "fused_moe", "", True),
    Flag("-no-fmoe --no-fused-moe", "fused_moe", "", False),
    Flag("-mla --mla-use", "mla"),
    Flag("-amb --attention-max-batch", "attention_max_mib"),
    Flag("-op --offload-policy", "offload_policy"),
)
BENCH_FLAGS = (
    Flag("-p --n-prompt", "n_prompt"),
    Flag("-n --n-gen", "n_gen"),
    Flag("-d --n-depth", "depth"),
)
ENGINE_FLAGS = {
    "ollama": (
        Flag("--num-gpu", "n_gpu_layers"),
        Flag("--num-ctx", "ctx", "OLLAMA_CONTEXT_LENGTH"),
        Flag("--num-batch", "batch_and_ubatch"),
        Flag("--num-thread", "threads"),
        Flag("--use-mmap", "mmap", "", True),
        Flag("--num-parallel", "parallel", "OLLAMA_NUM_PARALLEL"),
        Flag("--kv-cache-type", "cache_types", "OLLAMA_KV_CACHE_TYPE"),
        Flag("--flash-attention", "flash_attn", "OLLAMA_FLASH_ATTENTION"),
    ),
    "lmstudio": (
        Flag("--gpu", "gpu_ratio"),
        Flag("--gpu-offload", "n_gpu_layers"),
        Flag("--context-length", "ctx"),
        Flag("--experts-on-cpu", "cpu_moe", "", True),
        Flag("--cpu-expert-layers", "n_cpu_moe"),
    ),
    "koboldcpp": (
        Flag("--gpulayers", "n_gpu_layers"),
        Flag("--moecpu", "n_cpu_moe"),
        Flag("--overridetensors", "overrides"),
        Flag("--tensor_split", "tensor_split"),
        Flag("--contextsize", "ctx"),
        Flag("--blasbatchsize --batchsize", "batch_and_ubatch"),
        Flag("--threads", "threads"),
        Flag("--blasthreads", "threads_batch"),
        Flag("--flashattention", "flash_attn", "", "on"),
        Flag("--noflashattention", "flash_attn", "", "off"),
        Flag("--quantkv", "cache_types"),
        Flag("--lowvram", "kv_offload", "", False),
        Flag("--usemmap", "mmap", "", True),
        Flag("--usemlock", "mlock", "", True),
        Flag("--moeexperts", "experts_used"),
    ),
    "tensorsharp": (Flag("--n-cpu-moe", "n_cpu_moe"),),
    "ktransformers": (Flag("--cpu_infer --kt-cpuinfer", "threads"), Flag("--cache_lens", "ctx")),
    "vllm": (
        Flag("--cpu-offload-gb", "cpu_offload_gib"),
        Flag("--cpu-offload-params --offload-params", "offload_params"),
        Flag("--offload-backend", "offload_backend"),
        Flag("--offload-group-size", "offload_group_size"),
        Flag("--offload-num-in-group", "offload_num_in_group"),
        Flag("--offload-prefetch-step", "offload_prefetch_step"),
        Flag("--max-model-len", "ctx"),
        Flag("--max-num-batched-tokens", "batch_and_ubatch"),
        Flag("--kv-cache-dtype", "cache_types"),
        Flag("--gpu-memory-utilization", "gpu_memory_utilization"),
        Flag("--enforce-eager", "graphs", "", False),
        Flag("--tensor-parallel-size -tp", "tensor_parallel"),
    ),
}
# Environment variables that are not spelled LLAMA_ARG_*.
OTHER_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "HIP_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "ROCR_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "GGML_VK_VISIBLE_DEVICES": Flag("", "visible_devices"),
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY": Flag("", "managed_memory", "", True),
    "GGML_CUDA_DISABLE_GRAPHS": Flag("", "graphs", "", False),
}

REFUSED = {"--rpc": "RPC spreads the model over a network, which moesim does not model"}
# These change speed or memory in ways that are not modelled.
WARNED = frozenset(
    """--lora --lora-scaled --control-vector -ser --smart-expert-reduction -devd --device-draft
    -ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl --spec-draft-device -otd
    --override-tensor-draft -ncmoed --n-cpu-moe-draft -ctkd -ctvd -cd --ctx-size-draft -C
    --cpu-mask -Cr --cpu-range --embedding --embeddings --reranking -no-ooae -mqkv -muge -ger -gr
    --pipeline-parallel-size -pp --enable-expert-parallel --speculative-config --quantization
    --kt-num-gpu-experts -pg --draftmodel --mmproj-url""".split()
)
# Sampling, serving, templates and logging.
HARMLESS = frozenset(
    """--host --port --api-key --api-key-file -a --alias --jinja --no-jinja --chat-template
    --chat-template-file --chat-template-kwargs --reasoning --reasoning-format --reasoning-budget
    --reasoning-effort -rea --temp --temperature --top-k --top-p --min-p --typical --top-nsigma
    --repeat-penalty --repeat-last-n --presence-penalty --frequency-penalty --dry-multiplier
    --dry-base --xtc-probability --xtc-threshold --mirostat --samplers --sampling-seq -s --seed -n
    --n-predict --predict -p --prompt -f --file -sys --system-prompt -i --interactive -cnv -no-cnv
    --conversation --no-conversation -st --single-turn -if --interactive-first --color -co -v
    --verbose -lv --verbosity --log-verbosity --log-file --log-colors --log-disable --log-prefix
    --log-timestamps --metrics --slots --no-slots --props --no-webui --webui --path --prio
    --prio-batch --poll --poll-batch --cpu-strict --no-warmup --warmup --warmup-batch -wb -cb
    --cont-batching -nocb --no-cont-batching --cache-reuse -cram --cache-ram --ctx-checkpoints
    --swa-checkpoints --cache-prompt --no-cache-prompt --slot-save-path --context-shift
    --no-context-shift --keep -to --timeout --threads-http --rope-scaling --rope-scale
    --rope-freq-base --rope-freq-scale --yarn-orig-ctx --models-dir --models-max --models-preset
    --no-mmproj --offline --hf-token -hft -r --repetitions --reverse-prompt -o --output -oe
    --progress --delay --no-perf --perf --special -sp --ignore-eos --simple-io --no-display-prompt
    --grammar --grammar-file --json-schema -e --escape --check-tensors -dt --defrag-thold
    --sleep-idle-seconds --draft-min --draft-p-min --spec-draft-n-min --spec-draft-p-min -npp -ntg
    -npl --image-min-tokens --image-max-tokens --usecublas --usecuda --usevulkan --served-model-name
    --trust-remote-code --dtype --max-num-seqs --tool-call-parser --enable-auto-tool-choice
    --reasoning-parser --enable-prefix-caching --ttl --identifier --ui --no-ui""".split()
)
