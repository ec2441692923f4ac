"""Check `measure` by stand-ins against whole models of random weights, on the CPU.

    python benchmarks/stand_ins.py LLAMA_BENCH MACHINE.toml [MODEL ...] [--rounds 1]

Each whole model is timed before and after every measurement, so that both meet the same noise.
It has all of its blocks, but its experts are halved until it fits `--whole-gib`. That needs twice
as much RAM. The computer must be idle. Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import simulator
from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.stand_ins import with_experts
from simulator.readers.model.stand_in_file import write_stand_in
from simulator.units import GIB, Floats

MODELS = (
    "lfm2-8b-a1b:Q4_K_M",
    "deepseek-v2-lite:Q2_K",
    "qwen3-30b-a3b:Q3_K_M",
    "gpt-oss-20b:MXFP4",
    "gemma-4-26b-a4b:Q4_0",
    "qwen3.5-35b-a3b:IQ4_XS",
)
TARGETS = {"decode": 0.06, "prefill": 0.08}
SHARE_OF_THE_FILE = 0.45  # that stand-ins may take, or they would be the whole of a small model
REPLY_TOKENS = 16


def flags_of(options: argparse.Namespace) -> list[str]:
    sizes = ["-p", str(options.prompt), "-n", str(REPLY_TOKENS)]
    return ["-t", str(options.threads), "-fa", "1", "-ngl", "0", *sizes]


def whole_model(name: str, options: argparse.Namespace) -> Model:
    model = simulator.load_model(name)
    # The catalogue estimates some sizes, and the file will have those of its types.
    model = replace(model, tensors=tuple(tensor.as_type(tensor.type) for tensor in model.tensors))
    while (
        model.file_bytes > options.whole_gib * GIB and model.n_experts >= 4 * model.experts_used > 0
    ):
        model = with_experts(model, model.n_experts // 2)
    print(f"{name}: {model.n_experts} experts, {model.file_bytes / GIB:.1f} GiB")
    return model


def timed(file: Path, options: argparse.Namespace) -> Floats:
    """Return the whole model's decode and prefill speeds."""
    command = [options.llama_bench, "-m", file, *flags_of(options), "-r", "2", "-o", "json"]
    prefill, decode = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return np.array([decode["avg_ts"], prefill["avg_ts"]])


def predicted(model: Model, machine: Machine, folder: str, options: argparse.Namespace) -> Floats:
    """Return the same speeds as a user gets them, from a fresh measurement of stand-ins."""
    calibration = simulator.measure(
        model,
        machine,
        f"-t {options.threads}",
        llama_bench=options.llama_bench,
        minutes=options.minutes,
        disk_gib=SHARE_OF_THE_FILE * model.file_bytes / GIB,
        scratch=folder,
    )
    prediction = simulator.predict(
        model,
        machine,
        flags_of(options),
        engine="llama-bench",
        calibration=calibration,
        routing="uniform" if model.n_experts else None,  # as random weights route
    )
    return np.array([prediction.decode.tok_s, prediction.prefill.tok_s])


def errors_of(name: str, machine: Machine, options: argparse.Namespace) -> Floats:
    """Return the log errors by round and phase."""
    model, errors = whole_model(name, options), []
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        file = Path(folder, "whole.gguf")
        write_stand_in(model, file)
        after = timed(file, options)
        for _ in range(options.rounds):
            before = after
            estimate = predicted(model, machine, folder, options)
            after = timed(file, options)
            errors.append(np.log(estimate / np.sqrt(before * after)))
            for phase, *speeds in zip(TARGETS, before, estimate, after, strict=True):
                line = "{}, {}: whole {:.2f}, by stand-ins {:.2f}, whole {:.2f} tok/s"
                print(line.format(name, phase, *speeds), flush=True)
    return np.array(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="a build for the CPU alone")
    parser.add_argument("machine", help="this computer's file, from `moesim detect`")
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--whole-gib", type=float, default=5.5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=128, help="tokens, for the whole model")
    parser.add_argument("--minutes", type=float, default=1, help="for each measurement")
    parser.add_argument("--scratch", help="a folder on a disk")
    options = parser.parse_args()
    machine = simulator.load_machine(options.machine)

    # A user measures once, so every round counts alone, and none is averaged with another.
    errors = np.concatenate([errors_of(name, machine, options) for name in options.models])
    is_missed = False
    for (phase, target), own in zip(TARGETS.items(), errors.T, strict=True):
        median = statistics.median(abs(math.expm1(error)) for error in own)
        print(
            f"{phase}: median error {median:.1%} (target {target:.0%}), mean absolute log "
            f"{np.abs(own).mean():.3f}, mean log {own.mean():+.3f}, over {len(own)} measurements"
        )
        is_missed |= median > target
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
