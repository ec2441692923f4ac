"""TensorSharp.

Its memory figures are its usual excess over llama.cpp's rules in one author's sweeps
(rig rtxpro6000x2-xeon6952p-a in measurements/articles.jsonl).
"""

from simulator.domain.schedule import Runtime
from simulator.engines.base import Engine
from simulator.engines.flags import Flag
from simulator.engines.job import Job
from simulator.engines.settings import ALL_LAYERS, Settings
from simulator.units import GIB


class TensorSharp(Engine):
    name, title = "tensorsharp", "TensorSharp"
    program = "TensorSharp.Server"
    own_flags = (Flag("--n-cpu-moe", "n_cpu_moe"),)
    defaults = {
        "fit": False,
        "n_gpu_layers": ALL_LAYERS,
        "ubatch": 2048,
        "load_mode": "none",
        "ctx": 8192,
    }
    overhead_mib = 2100
    speed_family = "wrapper"
    basis = "llama.cpp's placement, with the memory that one machine's runs took"

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        return (
            super().runtime(job, settings)._replace(staging_share=0.45, staging_most_bytes=4 * GIB)
        )
