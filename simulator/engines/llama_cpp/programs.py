"""llama.cpp's separate programs, and the verbs by which its single program `llama` runs them."""

from pathlib import PureWindowsPath

# By the tool that a run record names.
PROGRAMS = {
    "server": "llama-server",
    "cli": "llama-cli",
    "llama-bench": "llama-bench",
    "sweep-bench": "llama-sweep-bench",
    "batched-bench": "llama-batched-bench",
}
# Those of app/llama.cpp that load a model. A program's usual verb comes before its other one.
LLAMA_VERBS = {
    "serve": "llama-server",
    "server": "llama-server",
    "cli": "llama-cli",
    "client": "llama-cli",
    "bench": "llama-bench",
    "batched-bench": "llama-batched-bench",
    "completion": "llama-completion",
    "complete": "llama-completion",
    "fit-params": "llama-fit-params",
    "perplexity": "llama-perplexity",
}


def verb_for(path: str, program: str) -> list[str]:
    """Return the word that must follow the path to run this program, if the path is `llama`."""
    if PureWindowsPath(path).stem.lower() != "llama":  # this class takes either kind of slash
        return []
    return [verb for verb, started in LLAMA_VERBS.items() if started == program][:1]
