"""The options of sglang-kt 0.7.2 and of the older program: modelled, warned of, or harmless."""

from typing import Any

from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.ktransformers.settings import KTransformersSettings
from simulator.engines.ktransformers.weights import FROM_GGUF, METHODS
from simulator.engines.servers.server import CACHE_FLAG
from simulator.engines.values import read_value
from simulator.errors import InputError

_UNCHUNKED_TOKENS = "16384"  # --max-prefill-tokens, which is then the only limit
_WARNED = spellings("""
    --quantization --modelopt-quant --quantize-and-serve --swa-full-tokens-ratio
    --attention-context-parallel-size --attn-cp-size --moe-data-parallel-size --moe-dp-size
    --base-gpu-id --gpu-id-step --data-parallel-size --dp-size --nnodes --enable-lora --lora-paths
    --speculative-algorithm --expert-parallel-size --ep-size --ep --ep-num-redundant-experts
    --enable-eplb --max-mamba-cache-size --mamba-full-memory-ratio --enable-hierarchical-cache
    --enable-hisparse --enable-lmcache --kt-enable-dynamic-expert-update --kt-lora-path
    --kt-expert-lora-path --dllm-algorithm --enable-double-sparsity --cpu-offload-gb
    --offload-group-size --enable-symm-mem --enable-dp-attention --enable-two-batch-overlap
    --torchao-config --enable-weights-cpu-backup --enable-deterministic-inference
    --enable-nsa-prefill-context-parallel --disaggregation-mode --encoder-only --enable-pdmux
    --config --dp
""")
_HARMLESS = spellings("""
    --tokenizer-path --tokenizer-mode --tokenizer-worker-num --skip-tokenizer-init --load-format
    --model-loader-extra-config --trust-remote-code --is-embedding --enable-multimodal --revision
    --model-impl --host --port --fastapi-root-path --grpc-mode --skip-server-warmup --warmups
    --nccl-port --checkpoint-engine-wait-weights-before-ready --dtype --quantization-param-path
    --enable-fp32-lm-head --modelopt-checkpoint-restore-path --modelopt-checkpoint-save-path
    --modelopt-export-path --rl-quant-profile --max-queued-requests --prefill-max-requests
    --enable-dynamic-chunking --max-prefill-tokens --schedule-policy --enable-priority-scheduling
    --abort-on-priority-when-disabled --schedule-low-priority-values-first
    --priority-scheduling-preemption-threshold --schedule-conservativeness --page-size
    --hybrid-kvcache-ratio --disable-hybrid-swa-memory --radix-eviction-policy
    --enable-prefill-delayer --prefill-delayer-max-delay-passes
    --prefill-delayer-token-usage-low-watermark --prefill-delayer-forward-passes-buckets
    --prefill-delayer-wait-seconds-buckets --device --pp-max-micro-batch-size --pp-async-batch-depth
    --stream-interval --stream-output --random-seed --constrained-json-whitespace-pattern
    --constrained-json-disable-any-whitespace --watchdog-timeout --soft-watchdog-timeout
    --dist-timeout --download-dir --model-checksum --sleep-on-idle --custom-sigquit-handler
    --log-level --log-level-http --log-requests --log-requests-level --log-requests-format
    --log-requests-target --uvicorn-access-log-exclude-prefixes --crash-dump-folder --show-time-cost
    --enable-metrics --enable-metrics-for-all-schedulers --tokenizer-metrics-custom-labels-header
    --tokenizer-metrics-allowed-custom-labels --extra-metric-labels --bucket-time-to-first-token
    --bucket-inter-token-latency --bucket-e2e-request-latency --collect-tokens-histogram
    --prompt-tokens-buckets --generation-tokens-buckets --gc-warning-threshold-secs
    --decode-log-interval --enable-request-time-stats-logging --kv-events-config --enable-trace
    --otlp-traces-endpoint --export-metrics-to-file --export-metrics-to-file-dir --api-key
    --admin-api-key --served-model-name --weight-version --chat-template --hf-chat-template-name
    --completion-template --file-storage-path --enable-cache-report --reasoning-parser
    --tool-call-parser --tool-server --sampling-defaults --load-balance-method
    --prefill-round-robin-balance --dist-init-addr --nccl-init-addr --node-rank
    --json-model-override-args --preferred-sampling-params --enable-lora-overlap-loading
    --max-lora-rank --lora-target-modules --max-loras-per-batch --max-loaded-loras
    --lora-eviction-policy --lora-backend --max-lora-chunk-size --attention-backend
    --prefill-attention-backend --decode-attention-backend --sampling-backend --grammar-backend
    --mm-attention-backend --nsa-prefill-backend --nsa-decode-backend --fp8-gemm-backend
    --fp4-gemm-backend --disable-flashinfer-autotune --speculative-draft-model-path
    --speculative-draft-model --speculative-draft-model-revision --speculative-draft-load-format
    --speculative-num-steps --speculative-eagle-topk --speculative-num-draft-tokens
    --speculative-accept-threshold-single --speculative-accept-threshold-acc --speculative-token-map
    --speculative-attention-mode --speculative-draft-attention-backend
    --speculative-moe-runner-backend --speculative-moe-a2a-backend
    --speculative-draft-model-quantization --speculative-ngram-min-match-window-size
    --speculative-ngram-max-match-window-size --speculative-ngram-min-bfs-breadth
    --speculative-ngram-max-bfs-breadth --speculative-ngram-match-type
    --speculative-ngram-branch-length --speculative-ngram-capacity --enable-multi-layer-eagle
    --moe-a2a-backend --moe-runner-backend --flashinfer-mxfp4-moe-precision
    --enable-flashinfer-allreduce-fusion --enable-aiter-allreduce-fusion --deepep-mode
    --ep-dispatch-algorithm --eplb-algorithm --eplb-rebalance-num-iterations
    --eplb-rebalance-layers-per-chunk --eplb-min-rebalancing-utilization-threshold
    --expert-distribution-recorder-mode --expert-distribution-recorder-buffer-size
    --enable-expert-distribution-metrics --deepep-config --moe-dense-tp-size --elastic-ep-backend
    --mooncake-ib-device --mamba-ssm-dtype --mamba-scheduler-strategy --mamba-track-interval
    --mamba-backend --linear-attn-backend --linear-attn-decode-backend --linear-attn-prefill-backend
    --hicache-ratio --hicache-size --hicache-write-policy --hicache-io-backend --hicache-mem-layout
    --disable-hicache-numa-detect --hicache-storage-backend --hicache-storage-prefetch-policy
    --hicache-storage-backend-extra-config --hisparse-config
    --hierarchical-sparse-attention-extra-config --kt-numa-nodes --record-kt-gpu-expert-distribution
    --dllm-algorithm-config --ds-channel-config-path --ds-heavy-channel-num --ds-heavy-token-num
    --ds-heavy-channel-type --ds-sparse-decode-threshold --offload-num-in-group
    --offload-prefetch-step --offload-mode --multi-item-scoring-delimiter --disable-radix-cache
    --cuda-graph-max-bs --cuda-graph-bs --disable-cuda-graph-padding --enable-profile-cuda-graph
    --enable-cudagraph-gc --enable-layerwise-nvtx-marker --enable-nccl-nvls
    --disable-flashinfer-cutlass-moe-fp4-allgather --enable-tokenizer-batch-encode
    --disable-tokenizer-batch-decode --disable-outlines-disk-cache --disable-custom-all-reduce
    --enable-mscclpp --enable-torch-symm-mem --disable-overlap-schedule --enable-mixed-chunk
    --enable-dp-lm-head --enable-single-batch-overlap --tbo-token-distribution-threshold
    --enable-torch-compile --enable-torch-compile-debug-mode --enable-piecewise-cuda-graph
    --piecewise-cuda-graph-tokens --piecewise-cuda-graph-compiler --torch-compile-max-bs
    --piecewise-cuda-graph-max-tokens --enable-nan-detection --enable-p2p-check
    --triton-attention-reduce-in-fp32 --triton-attention-num-kv-splits
    --triton-attention-split-tile-size --num-continuous-decode-steps --delete-ckpt-after-loading
    --enable-memory-saver --enable-draft-weights-cpu-backup --allow-auto-truncate
    --enable-custom-logit-processor --flashinfer-mla-disable-ragged --disable-shared-experts-fusion
    --disable-chunked-prefix-cache --disable-fast-image-processor --keep-mm-feature-on-device
    --enable-return-hidden-states --enable-return-routed-experts --enable-return-indexer-topk
    --scheduler-recv-interval --numa-node --rl-on-policy-target --enable-attn-tp-input-scattered
    --nsa-prefill-cp-mode --enable-fused-qk-norm-rope --enable-precise-embedding-interpolation
    --enable-dynamic-batch-tokenizer --dynamic-batch-tokenizer-batch-size
    --dynamic-batch-tokenizer-batch-timeout --debug-tensor-dump-output-folder
    --debug-tensor-dump-layers --debug-tensor-dump-input-file --debug-tensor-dump-inject
    --disaggregation-transfer-backend --disaggregation-bootstrap-port --disaggregation-decode-tp
    --disaggregation-decode-dp --disaggregation-prefill-pp --disaggregation-ib-device
    --disaggregation-decode-enable-offload-kvcache --num-reserved-decode-tokens
    --disaggregation-decode-polling-interval --language-only --encoder-transfer-backend
    --encoder-urls --custom-weight-loader --weight-loader-disable-mmap
    --remote-instance-weight-loader-seed-instance-ip
    --remote-instance-weight-loader-seed-instance-service-port
    --remote-instance-weight-loader-send-weights-group-ports --remote-instance-weight-loader-backend
    --remote-instance-weight-loader-start-seed-via-transfer-engine --pdmux-config-path
    --sm-group-num --mm-max-concurrent-calls --mm-per-request-timeout
    --enable-broadcast-mm-inputs-process --mm-process-config --mm-enable-dp-encoder
    --limit-mm-data-per-request --decrypted-config-file --decrypted-draft-config-file
    --enable-prefix-mm-cache --enable-mm-global-cache --forward-hooks
""")
_OLDER_WARNED = spellings("""
    --draft-model-path --draft-gguf-path --draft-model-dir --no-draft-scale --model-cache-lens
    --gpu-split --no-flash-attn --low-mem --experts-per-token --ngram-decoding --memory-gpu-only
    --utilization-percentage --cpu-memory-size-GB
""")
_OLDER_HARMLESS = spellings("""
    --ssl-keyfile --ssl-certfile --web --model-name --model-dir --architectures
    --optimize-config-path --optimize-rule-path --backend-type --max-batch-size --max-new-tokens
    --json-mode --healing --ban-strings --fast-safetensors --modes --mode --username --botname
    --system-prompt --temperature --smoothing-factor --dynamic-temperature --top-k --top-p --top-a
    --skew --typical --repetition-penalty --frequency-penalty --presence-penalty --response-chunk
    --no-code-formatting --print-timings --amnesia --batch-size --log-dir --log-file --backup-count
    --db-type --db-host --db-port --db-name --db-pool-size --db-database --user-secret-key
    --user-algorithm --force-think --use-cuda-graph --web-cross-domain --file-upload-dir
    --assistant-store-dir --prompt-file --sched-strategy --sched-port --sched-metrics-port --length
    --rope-scale --rope-alpha
""")


def _method(text: str) -> dict[str, Any]:
    if text.upper() not in METHODS:
        raise InputError(f"unknown method {text!r}; use one of {', '.join(METHODS)}")
    return {"expert_method": text.upper()}


def _checkpoint(text: str) -> dict[str, Any]:
    return {"checkpoint": text, "checkpoint_path": text}


def _chunk(text: str) -> dict[str, Any]:
    return read_value("batch_and_ubatch", _UNCHUNKED_TOKENS if text == "-1" else text)


def _deferred(text: str) -> dict[str, Any]:
    return {"deferred_experts": text, "unmodelled": text != "0"}


def _older(spelling: str, setting: str) -> Flag:
    """A flag that only the older program has tells which of the two is meant."""
    return Flag(spelling, setting, read=lambda text: read_value(setting, text) | {"is_older": True})


def _model_names(names: dict[str, str], settings: KTransformersSettings) -> dict[str, str]:
    """Only a GGUF file's name tells its quantisation, so that one is the model to load."""
    if settings.expert_path and (settings.expert_method == FROM_GGUF or "model" not in names):
        return names | {"model": settings.expert_path}
    return names


OLDER_FLAGS = (
    _older("--cache_lens", "ctx"),
    _older("--chunk_size", "batch_and_ubatch"),
    _older("--cpu_infer", "threads"),
)
FLAGS = (
    Flag("--model-path --model", "checkpoint_path", read=_checkpoint),
    Flag("--kt-weight-path", "expert_path"),
    Flag("--kt-method", "expert_method", read=_method),
    Flag("--kt-cpuinfer", "threads"),
    Flag("--kt-threadpool-count", "thread_pools"),
    Flag("--kt-num-gpu-experts", "gpu_experts"),
    Flag("--kt-gpu-experts-ratio", "gpu_expert_ratio"),
    Flag("--kt-expert-placement-strategy", "expert_strategy"),
    Flag("--init-expert-location", "expert_profile"),
    Flag("--kt-max-deferred-experts-per-token", "deferred_experts", read=_deferred),
    Flag("--kt-gpu-prefill-token-threshold", "gpu_prefill_tokens"),
    Flag("--context-length", "ctx"),
    Flag("--mem-fraction-static --mem-fraction", "static_share"),
    Flag("--max-total-tokens", "cache_tokens"),
    Flag("--max-running-requests", "max_sequences"),
    Flag("--chunked-prefill-size", "batch_and_ubatch", read=_chunk),
    CACHE_FLAG,
    Flag("--tensor-parallel-size --tp-size --tp", "tensor_parallel"),
    Flag("--pipeline-parallel-size --pp-size --pp", "pipeline_parallel"),
    Flag("--disable-cuda-graph", "graphs", sets=False),
)
SYNTAX = Syntax(
    flags=(*FLAGS, *OLDER_FLAGS, _older("--gguf_path", "model")),
    settings_type=KTransformersSettings,
    harmless=_HARMLESS | _OLDER_HARMLESS,
    warned=_WARNED | _OLDER_WARNED,
    model_names=_model_names,
    only_borrows=spellings("model hf hf_file ctx threads ubatch cache_type_k cache_type_v"),
)
