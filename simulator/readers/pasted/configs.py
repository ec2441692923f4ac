"""Find commands in configuration files.

YAML, JSON and Nix all become plain data, and one search serves every kind of file: Compose,
Kubernetes, llama-swap, NixOS and whatever else holds a command, its arguments or its variables.
"""

import re
import textwrap
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from simulator.engines.parser import UNRESOLVED, is_engine_variable
from simulator.errors import InputError
from simulator.readers.pasted import saved_settings
from simulator.readers.pasted.llama_swap import sets_in, with_macros
from simulator.readers.pasted.modelfiles import model_of_modelfile
from simulator.readers.pasted.nix import IS_NIX, nix_data
from simulator.readers.pasted.notes import Together
from simulator.readers.pasted.scope import MAX_WORK, Statement, unknown
from simulator.readers.pasted.words import holds_command, split_words

_DATA_KEY = re.compile(
    r"^[ \t-]*(cmd|command|entrypoint|environment|env|services|models|args|apiVersion|containers"
    r"|extraArgs):|^ +[ -]*(shell|run|script):|\bllm\.load\.|\A\s*\{\s*\"|^[ \t]*LLAMA_ARG_\w+: ",
    re.MULTILINE,
)
_INI_SECTION = re.compile(r"^[ \t]*\[[^\[\]\n]+\][ \t]*\n([ \t]*([;#].*)?\n)*[ \t]*[\w-]+ *=", re.M)
_UNIT_LINE = re.compile(
    r"^[ \t]*(ExecStart|Exec|Environment|EnvironmentFile|WorkingDirectory|Image)[ \t]*=[ \t]*(.*)",
    re.MULTILINE,
)
_HERE_DOCUMENT = re.compile(r"^[^:\n]{0,200}<<-? ?['\"]?\w+['\"]?( *[>|].*)?$", re.MULTILINE)
_COMMAND_KEYS = ("entrypoint", "cmd", "command", "args", "extraArgs", "extraFlags", "Exec")
_AROUND_KEYS = (
    "image", "Image", "package", "WorkingDirectory", "EnvironmentFile", "env_file", "mem_limit",
    "cpus", "cpuset",
)  # fmt: skip
_REFERENCE = re.compile(r"\$\{(?:env\.)?([\w-]+)(?:(:?[-=?])([^{}]*))?\}|\$([A-Za-z_]\w*)")
_COMMENT_OR_MARK = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*|[\\^`][ \t]*$""", re.MULTILINE)
_DEEPEST_DEFAULT = 10


class Config(NamedTuple):
    statements: list[Statement]
    sets: tuple[Together, ...] = ()


def read_config(text: str) -> Config | None:
    """Give None if the text is no configuration file."""
    text = textwrap.dedent(text)
    if re.search(r'"(gpulayers|contextsize)"\s*:', text):
        return Config([saved_settings.from_kobold(text)])
    if model := model_of_modelfile(text):
        return Config([Statement(["ollama", "run", model], {})])
    if IS_NIX.search(text):
        return _Search([nix_data(text)]).config()
    if _HERE_DOCUMENT.search(text) and not _DATA_KEY.search(text.partition("<<")[0]):
        return None  # a script that writes such a file
    if _DATA_KEY.search(text):
        return _Search(_documents(text)).config()
    if re.search(r"^[ \t]*Exec(Start)?[ \t]*=", text, re.MULTILINE):
        return _Search([_unit(text)]).config()
    if _INI_SECTION.search(text):
        entries, router = saved_settings.from_ini(text)
        return Config(entries, (router,))
    return None


def _documents(text: str) -> list[Any]:
    """Every value stays text, and nothing else is constructed."""
    import yaml

    text = text.replace(UNRESOLVED, "")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids.
    try:
        return list(yaml.load_all(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        if re.search(r"\{\{-? *[.a-z]", text):
            raise InputError(
                "the pasted YAML is a template; paste it with its {{ }} filled in, as "
                "`helm template` prints it"
            ) from None
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"the pasted YAML cannot be read{place}: {str(problem)[:200]}") from None


def _unit(text: str) -> dict[str, Any]:
    """Make data of a systemd unit. Its continued lines may have comments between them."""
    text = re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n", "", text))
    lines = _UNIT_LINE.findall(re.sub(r"\n[ \t]*(?=--?[a-z])", " ", text).replace("%h/", "~/"))
    return dict(lines) | {"Environment": [value for key, value in lines if key == "Environment"]}


class _Search:
    def __init__(self, documents: list[Any]):
        self.documents = documents
        self.sets: list[Together] = []
        self.fields: list[tuple[str, Any]] = []  # LM Studio's
        self.work = 0
        # Kubernetes keeps variables apart, in a ConfigMap.
        self.maps = {
            str(_at(one, "metadata", "name")): _pairs(_at(one, "data")) for one in documents
        }

    def config(self) -> Config:
        found = [one for data in self.documents for one in self._in(data, "", ChainMap())]
        if self.fields:
            model = _at(self.documents[0], "model")
            found = [saved_settings.from_lm_studio(_text(model), self.fields)]
        return Config(found, tuple(self.sets))

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise InputError("the pasted file's entries expand without end")

    def _in(self, node: Any, name: str, macros: ChainMap[str, str]) -> Iterator[Statement]:
        self._spend(20)
        if isinstance(node, str):
            self._spend(len(node))
            if holds_command(node) or ("\n" in node and "LLAMA_ARG_" in node):
                yield Statement([node], {}, name=name)
        elif isinstance(node, list):
            if all(isinstance(item, str) for item in node) and holds_command(" ".join(node)):
                yield from self._in({"command": node}, name, macros)
            else:
                yield from (one for item in node for one in self._in(item, name, macros))
        elif isinstance(node, dict):
            yield from self._in_table(self._merged(node), name, macros)

    def _merged(self, node: dict[str, Any]) -> dict[str, Any]:
        """Carry out YAML's `<<`. A table's own keys win, and then the first that it names."""
        bases = node.get("<<", [])
        merged: dict[str, Any] = {}
        for base in reversed(bases if isinstance(bases, list) else [bases]):
            merged |= self._merged(base) if isinstance(base, dict) else {}
        self._spend(20 + len(merged))
        return merged | {key: value for key, value in node.items() if key != "<<"}

    def _in_table(
        self, node: dict[str, Any], name: str, macros: ChainMap[str, str]
    ) -> Iterator[Statement]:
        macros = macros.new_child(self._pairs(node.get("macros")))
        if re.match(r"(llm\.)?load\.", _text(node.get("key"))):
            self.fields.append((node["key"], node.get("value")))
        if isinstance(node.get("models"), dict):
            self.sets += sets_in(node)
        name = _text(node.get("name")) if "image" in node and "name" in node else name
        is_service = name == "llama-cpp" and node.keys() & {"model", "settings", "extraFlags"}
        own = node | node["serviceConfig"] if isinstance(node.get("serviceConfig"), dict) else node
        if is_service or own.keys() & {
            *_COMMAND_KEYS,
            "ExecStart",
            "environment",
            "env",
            "envFrom",
        }:
            entry = self._entry(own, name, macros, bool(is_service))
            if entry.words or any(map(is_engine_variable, entry.variables)):
                yield entry
                return
        if any(map(is_engine_variable, node)):
            yield Statement([], self._pairs(node), name=name)
        # What stands beside the entries of Compose or llama-swap is a template for them.
        entries = [key for key in ("models", "services") if isinstance(node.get(key), dict)]
        is_only = entries and not name and "systemd" not in node and "virtualisation" not in node
        for key in entries if is_only else node:
            if key not in ("macros", "annotations"):
                yield from self._in(node[key], key, macros)

    def _pairs(self, node: Any) -> dict[str, str]:
        return _pairs(self._merged(node) if isinstance(node, dict) else node)

    def _entry(
        self, node: dict[str, Any], name: str, macros: ChainMap[str, str], is_service: bool
    ) -> Statement:
        macros = macros.new_child({"MODEL_ID": name})
        if isinstance(image := node.get("image"), dict):  # a chart's repository and tag
            node = node | {"image": ":".join(_pairs(image).values())}
        around = [f"{key} {_text(node[key])}" for key in _AROUND_KEYS if key in node]
        limits = _at(node, "resources", "limits") or _at(node, "deploy", "resources", "limits")
        around += ["limits.memory"] if _at(limits, "memory") else []
        variables = self._variables(node, around)
        variables = {
            key: _with_defaults(with_macros(one, macros)) for key, one in variables.items()
        }
        words = _service_words(node) if is_service else []
        for key in _COMMAND_KEYS:
            words += _words(node.get(key), words[-1:], macros, variables)
        if script := _text(node.get("ExecStart") or node.get("script")).lstrip("-@+! \n"):
            words = ["sh", "-c", script]
        if re.search(r"\bvllm\b", _text(node.get("image"))) and "vllm" not in " ".join(words[:3]):
            words = ["vllm", "serve", *words] if words[:1] not in (["sh"], ["/bin/sh"]) else words
        self._spend(sum(map(len, words)) // 10)
        return Statement(words, variables, " ".join(around), name)

    def _variables(self, node: dict[str, Any], around: list[str]) -> dict[str, str]:
        variables: dict[str, str] = {}
        for source in _listed(node.get("envFrom")):
            name = _text(_at(source, "configMapRef", "name"))
            variables |= self.maps.get(name, {})
            around += ["envFrom"] if name and name not in self.maps else []
        for line in _listed(node.get("Environment")):
            variables |= _pairs(split_words(_text(line)))
        variables |= self._pairs(node.get("environment")) | self._pairs(node.get("env"))
        for item in _listed(node.get("env")):
            if reference := _at(item, "valueFrom", "configMapKeyRef"):
                name, key = _text(_at(reference, "name")), _text(_at(reference, "key"))
                missing = unknown(f"{key} of the ConfigMap {name}")
                variables[_text(item.get("name"))] = self.maps.get(name, {}).get(key, missing)
        return variables


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _text(node: Any) -> str:
    return node if isinstance(node, str) else ""


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node] if node else []


def _pairs(node: Any) -> dict[str, str]:
    """Variables come as a table, as NAME=value lines, or as items with a name and a value."""
    if isinstance(node, dict):
        return {name: value for name, value in node.items() if isinstance(value, str)}
    pairs = {}
    for item in _listed(node):
        if isinstance(item, str):
            name, _, value = item.partition("=")
            pairs[name] = value
        elif isinstance(_at(item, "value"), str):
            pairs[_text(item.get("name"))] = item["value"]
    return pairs


def _service_words(service: dict[str, Any]) -> list[str]:
    """NixOS's module names the flags of llama-server."""
    words = ["llama-server"]
    settings = service.get("settings", {})
    if not isinstance(settings, dict):
        return [*words, unknown(f"settings = {_text(settings)} (flags)")]
    for key, value in _pairs({"model": service.get("model")} | settings).items():
        words += saved_settings.as_flag(key, value) if value != "null" else []
    return words


def _words(
    command: Any, before: list[str], macros: Mapping[str, str], variables: Mapping[str, str]
) -> list[str]:
    """No shell reads these. A script for one stays a single word, which is searched in its turn."""

    def filled(text: str) -> str:
        text = with_macros(text, macros)
        return re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), text)

    def plain(text: str) -> str:
        return re.sub(r"\$\(\w+\)", lambda name: unknown(name[0]), _with_defaults(text))

    if isinstance(command, list):
        items = [
            filled(item) if isinstance(item, str) else unknown(str(item)[:60]) for item in command
        ]
        is_split = True
    else:
        text = filled(re.sub(r"(?m)^[ \t]*#.*", "", _text(command)))
        is_script = re.fullmatch(r"-[a-z]*c", "".join(before)) or re.match(r"[^\"']* && ", text)
        if is_script:
            return [text.replace("$$", "$")]
        text = _COMMENT_OR_MARK.sub(lambda match: match[1] or " ", text)
        is_windows = re.search(r"\w:\\|\.exe\b", text)
        items, is_split = split_words(_with_defaults(text, True), escapes=not is_windows), False
    words: list[str] = []
    for item in items:
        if holds_command(item) and not item.startswith("-"):
            words.append(item.replace("$$", "$"))
        else:
            is_flag_and_value = is_split and re.match(r"-[\w-]+ ", item)
            words += plain(item).split(None, 1) if is_flag_and_value else [plain(item)]
    return words


def _with_defaults(text: str, keeps_others: bool = False) -> str:
    """Take the default of each ${NAME:-default}, from the innermost outwards."""

    def default(match: re.Match[str]) -> str:
        return match[3] if match[2] and "?" not in match[2] else match[0]

    for _ in range(_DEEPEST_DEFAULT if "${" in text else 0):
        text = _REFERENCE.sub(default, re.sub(r"(?<=:-)\$\{(\w+)\}", r"$\1", text))
    return text if keeps_others else _REFERENCE.sub(lambda match: unknown(match[0]), text)
