"""The steps that run a model in Ollama: start the server, describe the model, and load it."""

import re
from collections.abc import Mapping, Sequence

from simulator.domain.model import Model
from simulator.engines.locations import local_name, on_hub
from simulator.engines.shells import quote, shell_line

MODELFILE = "moesim.Modelfile"
_TAG = re.compile(r"(?!.*\.gguf$)\w[\w.-]*(/[\w.-]+){0,2}(:[\w.-]+)?", re.IGNORECASE)


def steps(
    model: Model,
    variables: Mapping[str, str],
    parameters: Sequence[tuple[str, str]],
    run_flags: Sequence[str],
    shell: str,
) -> str:
    """A file, or a parameter that no variable can give, needs a Modelfile."""
    remark = "rem" if shell == "cmd" else "#"
    lines = [shell_line(variables, ["ollama", "serve"], shell), f"{remark} In a second terminal:"]
    name = _tag(model)
    if name is None or parameters:
        lines.append(_writing(f"FROM {name or local_name(model)}", ">", shell))
        lines += [_writing(f"PARAMETER {key} {value}", ">>", shell) for key, value in parameters]
        name = "moesim-" + re.sub(r"[^a-z\d.]+", "-", model.name.lower())[:60].strip("-")
        lines.append(shell_line({}, ["ollama", "create", name, "-f", MODELFILE], shell))
    lines.append(shell_line({}, ["ollama", "run", name, *run_flags], shell))
    return "\n".join(lines)


def _tag(model: Model) -> str | None:
    """Return the name that Ollama can pull it by."""
    hub = on_hub(model)
    if hub is None:
        return model.location if _TAG.fullmatch(model.location) else None
    if "/" in hub.file:
        return None
    return f"hf.co/{hub.repository}:{hub.file}" if hub.file else f"hf.co/{hub.tagged}"


def _writing(line: str, redirection: str, shell: str) -> str:
    if shell == "cmd":  # its echo would write the quotes too
        escaped = re.sub(r'[&|<>^%"()]', r"^\g<0>", line)
        return f"{redirection}{MODELFILE} echo {escaped}"
    program = "echo" if shell == "powershell" else r"printf '%s\n'"
    return f"{program} {quote([line], shell)} {redirection} {MODELFILE}"
