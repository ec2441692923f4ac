"""Every option of `vllm serve` 0.36.0: those that are modelled, warned of, or of no effect."""

import re
from typing import Any

from simulator.domain import quantities
from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.servers.server import CACHE_FLAG
from simulator.engines.settings import Settings
from simulator.engines.values import pieces_of
from simulator.engines.vllm.settings import VllmSettings

# --quantization changes nothing where the checkpoint is in that format already.
_FOUR_BIT_METHODS = "awq awq_marlin auto_awq gptq gptq_marlin auto_gptq moe_wna16 inc"
QUANTIZATION_FORMATS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_FOUR_BIT_METHODS.split(), ("INT4",)),
    "fp8": ("FP8",),
    "mxfp4": ("MXFP4",),
    "gpt_oss_mxfp4": ("MXFP4",),
    "modelopt": ("FP8", "NVFP4"),
    "modelopt_fp4": ("NVFP4",),
    "compressed-tensors": ("FP8", "INT4", "NVFP4"),
}
_WARNED = spellings("""
    --quantization-config --disable-sliding-window --nnodes -n --device-ids
    --decode-context-parallel-size -dcp --prefill-context-parallel-size -pcp --data-parallel-size
    -dp --data-parallel-size-local -dpl --enable-dbo --enable-elastic-ep --enable-eplb
    --num-gpu-blocks-override --kv-cache-dtype-skip-layers --kv-sharing-fast-prefill
    --mamba-cache-dtype --mamba-ssm-cache-dtype --use-replayssm --kv-offloading-size
    --mm-encoder-only --mm-ipc-gpu-memory-gb --enable-lora --max-num-scheduled-tokens
    --max-num-active-seqs --long-prefill-token-threshold --speculative-config -sc --spec-method
    --spec-model --spec-tokens --diffusion-config -dc --kv-transfer-config --engram-config
    --optimization-level --performance-mode --model-share-config --config -O -O0 -O1
    --num-scheduler-steps --speculative-model
""")
_HARMLESS = spellings("""
    --runner --convert --tokenizer --tokenizer-mode --trust-remote-code --seed --hf-config-path
    --allowed-local-media-path --allowed-media-domains --revision --code-revision
    --tokenizer-revision --allow-deprecated-quantization --enable-return-routed-experts
    --return-sampling-mask --max-logprobs --logprobs-mode --use-fp64-gumbel --enable-trace-replay
    --skip-tokenizer-init --enable-prompt-embeds --served-model-name --config-format --hf-token
    --hf-overrides --model-class-overrides --pooler-config --generation-config
    --override-generation-config --enable-sleep-mode --sleep-mode-backend
    --sleep-mode-offload-cudagraph --sleep-preserve-parameter-names --masked-token-ids
    --enable-cumem-allocator --enable-nccl-comm-suspend --checkpoint-prepare-on-startup --model-impl
    --logits-processors --io-processor-plugin --renderer-num-workers --load-format --download-dir
    --safetensors-load-strategy --safetensors-prefetch-num-threads --safetensors-prefetch-block-size
    --model-loader-extra-config --ignore-patterns --use-tqdm-on-load --release-weight-page-cache
    --pt-load-map-location --shuffle-safetensors-files --attention-backend --mamba-backend
    --mamba-ssu-algorithm --mamba-prefill-backend --enable-mamba-cache-stochastic-rounding
    --mamba-cache-philox-rounds --reasoning-parser --reasoning-parser-plugin
    --distributed-executor-backend --master-addr --master-port --node-rank -r
    --distributed-timeout-seconds --cpu-distributed-timeout-seconds --numa-bind --numa-bind-nodes
    --numa-bind-cpus --dcp-comm-backend --dcp-q-replicate --dcp-kv-cache-interleave-size
    --cp-kv-cache-interleave-size --data-parallel-rank -dpn --data-parallel-start-rank -dpr
    --data-parallel-address -dpa --data-parallel-rpc-port -dpp
    --data-parallel-coordinator-startup-timeout-seconds --data-parallel-backend -dpb
    --data-parallel-hybrid-lb -dph --data-parallel-external-lb -dpe
    --data-parallel-multi-port-external-lb -dpm --enable-hc-sp --enable-batch-sharded-sampling
    --enable-ep-weight-filter --all2all-backend --all2all-timeout-seconds --enable-shm-tensor-arena
    --ubatch-size --elastic-ep-max-dp-size --dbo-decode-token-threshold --dp-sync-interval
    --dbo-prefill-token-threshold --dbo-schedule --disable-nccl-for-dp-synchronization --eplb-config
    --expert-placement-strategy --max-parallel-loading-workers --ray-workers-use-nsight
    --disable-custom-all-reduce --worker-cls --worker-extension-cls --enable-fault-tolerance
    --fault-tolerance-config --block-size --enable-prefix-caching --prefix-caching-hash-algo
    --prefix-cache-retention-interval --swa-bounded-replay --mamba-block-size --prefix-match-unit
    --enable-mamba-shared-prefix-checkpoint --replayssm-buffer-len --kv-offloading-backend
    --language-model-only --limit-mm-per-prompt --enable-mm-embeds --media-io-kwargs
    --mm-processor-kwargs --mm-processor-cache-gb --mm-processor-cache-type --mm-hasher-algorithm
    --mm-shm-cache-max-object-size-mb --mm-shm-cache-buffer-name --mm-encoder-tp-mode
    --mm-encoder-attn-backend --mm-encoder-attn-dtype --mm-encoder-fp8-scale-path
    --mm-encoder-fp8-scale-save-path --mm-encoder-fp8-scale-save-margin
    --mm-encoder-fp8-scale-save-every-wrap --interleave-mm-strings --skip-mm-profiling
    --video-pruning-rate --video-pruning-method --mm-tensor-ipc --mm-processor-device
    --mm-device-do-normalize --max-loras --max-lora-rank --max-expert-lora-rank
    --lora-split-k-reduction --lora-dtype --enable-tower-connector-lora --max-cpu-loras
    --fully-sharded-loras --lora-target-modules --enable-lora-embedding-modules --default-mm-loras
    --specialize-active-lora --enable-mixed-moe-lora-format --enable-moe-shared-loras
    --max-lora-cls-labels --logging-config --log-level --show-hidden-metrics-for-version
    --otlp-traces-endpoint --collect-detailed-traces --per-request-spec-decode-metrics
    --kv-cache-metrics --kv-cache-metrics-sample --custom-histogram-buckets --cudagraph-metrics
    --enable-layerwise-nvtx-tracing --enable-mfu-metrics --enable-logging-iteration-details
    --jit-monitor-mode --jit-monitor-verbose --max-num-inflight-kv-loads
    --max-async-kv-loads-per-step --max-num-queued-reqs --max-num-queued-tokens
    --long-prefill-token-threshold-adaptive --pp-microbatch-min-tokens --scheduling-policy
    --enable-chunked-prefill --disable-chunked-mm-input --encoder-cache-size --scheduler-cls
    --scheduler-reserve-full-isl --watermark --prefill-schedule-interval --enable-prefill-hold
    --prefill-hold-ttft-weight --prefill-hold-max-wait --cache-aware-admission-window
    --cache-aware-admission-threshold --async-scheduling --async-scheduling-depth --stream-interval
    --cudagraph-capture-sizes --max-cudagraph-capture-size --ir-op-priority
    --enable-flashinfer-autotune --monokernel --moe-backend --linear-backend
    --sparse-indexer-topk-backend --watermark-config --kv-events-config --ec-events-config
    --ec-transfer-config --ec-manager-config --compilation-config -cc --attention-config -ac
    --reasoning-config --kernel-config --additional-config --structured-outputs-config
    --aux-output-config --profiler-config --watchdog-config --weight-transfer-config
    --disable-log-stats --aggregate-engine-logging --fail-on-environ-validation --shutdown-timeout
    --gdn-prefill-backend --kda-prefill-backend --kda-decode-backend --enable-log-requests
    --headless --headless-client-handshake-address --api-server-count -asc --grpc --lora-modules
    --chat-template --chat-template-content-format --trust-request-chat-template
    --trust-request-mm-kwargs --enable-prompt-token-ids --default-chat-template-kwargs
    --reasoning-effort-map --response-role --return-tokens-as-token-ids --enable-auto-tool-choice
    --exclude-tools-when-tool-choice-none --tool-call-parser --tool-parser-plugin
    --tool-strict-level --tool-server --max-log-len --enable-prompt-tokens-details
    --enable-per-request-metrics --enable-server-load-tracking --enable-force-include-usage
    --sse-keep-alive-interval --enable-tokenizer-info-endpoint --enable-log-outputs
    --enable-log-deltas --cohere-is-reasoning-model --cohere-format
    --anthropic-disabled-thinking-effort --log-error-stack --tokens-only --enable-scale-out
    --fingerprint-mode --fingerprint-value --max-tokenize-tokens --host --port
    --mm-tensor-refs-config --grpc-port --data-parallel-supervisor-port
    --dp-supervisor-probe-interval-s --dp-supervisor-probe-timeout-s
    --dp-supervisor-probe-failure-threshold --uds --uvicorn-log-level --disable-uvicorn-access-log
    --disable-access-log-for-endpoints --allow-credentials --allowed-origins --allowed-methods
    --allowed-headers --api-key --ssl-keyfile --ssl-certfile --ssl-ca-certs --enable-ssl-refresh
    --ssl-cert-reqs --ssl-ciphers --root-path --middleware --enable-request-id-headers
    --disable-fastapi-docs --h11-max-incomplete-event-size --h11-max-header-count
    --enable-offline-docs --enable-flash-late-interaction --endpoint-plugin-stop-timeout -O2 -O3
""")
_OF_OLDER_RELEASES = spellings("""
    --device --rope-scaling --rope-theta --swap-space --task --disable-log-requests
    --enable-reasoning --guided-decoding-backend --max-seq-len-to-capture
""")


def _opposites(name: str) -> set[str]:
    """A switch also has a --no- form, and one that enables has one that disables."""
    other = {"enable": "disable", "disable": "enable"}
    return {f"--no-{name[2:]}", re.sub("(?<=^--)(en|dis)able", lambda m: other[m[0]], name)}


def _count(text: str) -> int:
    """A small k is 1,000 and a capital one 1,024, and so on for m, g and t."""
    if match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kmgt])", text):
        return int(float(match[1]) * 1000 ** ("kmgt".index(match[2]) + 1))
    return quantities.count(text)


def _context(text: str) -> dict[str, Any]:
    return {"fits_context": True} if text.lower() in ("auto", "-1") else {"ctx": _count(text)}


def _batch(text: str) -> dict[str, Any]:
    return dict.fromkeys(("batch", "ubatch"), _count(text))


def _dtype(text: str) -> dict[str, Any]:
    return {"dtype": text, "unmodelled": text in ("float", "float32")}


def _names_flag(spelling: str, setting: str) -> Flag:
    return Flag(spelling, setting, takes_words=True, read=lambda text: {setting: pieces_of(text)})


def _model_names(names: dict[str, str], settings: Settings) -> dict[str, str]:
    """owner/name:QUANT is a GGUF file on the Hub."""
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+:[\w.-]+", names.get("model", "")):
        return {"hf": names["model"]}
    return names


_FLAGS = (
    Flag("--cpu-offload-gb", "cpu_offload_gib"),
    _names_flag("--cpu-offload-params", "offload_params"),
    _names_flag("--offload-params", "prefetch_params"),
    Flag("--offload-backend", "offload_backend"),
    Flag("--offload-group-size", "offload_group_size"),
    Flag("--offload-num-in-group", "offload_num_in_group"),
    Flag("--offload-prefetch-step", "offload_prefetch_step"),
    Flag("--max-model-len", "ctx", read=_context),
    Flag("--max-num-seqs", "max_sequences"),
    Flag("--max-num-batched-tokens", "batch_and_ubatch", read=_batch),
    Flag("--gpu-memory-utilization --device-memory-utilization", "gpu_memory_utilization"),
    Flag(
        "--kv-cache-memory-bytes --kv-cache-memory",
        "cache_bytes",
        read=lambda text: {"cache_bytes": _count(text)},
    ),
    Flag(
        "--disable-extensible-kv-cache --no-enable-extensible-kv-cache",
        "has_extensible_cache",
        sets=False,
    ),
    Flag(
        "--disable-hybrid-kv-cache-manager --no-enable-hybrid-kv-cache-manager",
        "swa_full",
        sets=True,
    ),
    Flag("--enforce-eager", "graphs", sets=False),
    Flag("--tensor-parallel-size -tp", "tensor_parallel"),
    Flag("--pipeline-parallel-size -pp", "pipeline_parallel"),
    Flag("--enable-expert-parallel -ep", "expert_parallel", sets=True),
    CACHE_FLAG,
    Flag("--dtype", "dtype", read=_dtype),
    Flag("--quantization -q", "quantization"),
)
_MODELLED = {name for flag in _FLAGS for name in flag.spellings.split()}
_SWITCHES = {flag.name for flag in _FLAGS if flag.sets is not None}
_SWITCHES |= {"--enable-extensible-kv-cache", *_WARNED, *_HARMLESS}
_OPPOSITES = {other for name in _SWITCHES if name[1] == "-" for other in _opposites(name)}
_ALL_AT_ONCE = {"--no-enable-chunked-prefill", "--disable-chunked-prefill"}
SYNTAX = Syntax(
    flags=_FLAGS,
    settings_type=VllmSettings,
    harmless=(_HARMLESS | _OF_OLDER_RELEASES | _OPPOSITES) - _WARNED - _MODELLED - _ALL_AT_ONCE,
    warned=_WARNED | _ALL_AT_ONCE,
    variables={
        "VLLM_WSL2_ENABLE_PIN_MEMORY": Flag("", "pins_in_wsl", sets=True),
        "VLLM_WEIGHT_OFFLOADING_DISABLE_PIN_MEMORY": Flag("", "disables_pinning", sets=True),
        "VLLM_WEIGHT_OFFLOADING_DISABLE_UVA": Flag("", "disables_uva", sets=True),
    },
    model_flag=None,
    model_names=_model_names,
    only_borrows=spellings("model hf hf_file ctx parallel ubatch cache_type_k cache_type_v"),
)
