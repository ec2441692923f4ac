"""KoboldCpp's options, from koboldcpp.py of release 1.115.1, and the older ones that it reads."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import Any

from simulator.engines.flags import Flag, Syntax, spellings
from simulator.engines.values import own_threads, read_value
from simulator.errors import InputError

CUDA_FLAGS = ("--usecuda", "--usecublas", "--usehipblas")
BACKEND_FLAGS = (*CUDA_FLAGS, "--usevulkan")
_NUMBERED_CACHE_TYPES = {"0": "f16", "1": "q8_0", "2": "q4_0", "3": "bf16"}
# Words after --usecuda that are now flags of their own.
_CUDA_WORDS = {"lowvram": ["--lowvram"], "nommq": ["--nommq"], "rowsplit": ["--splitmode", "row"]}
_SPLIT_FLAGS = ("--tensor_split", "--tensorsplit", "--tensor-split", "-ts")
_NAMING_THE_MODEL = ("-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url")
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf")
_TAKING_A_GGUF = re.compile(
    r"-md|-mm|--(model-draft|mmproj|lora|analyze|(sd|tts|music)\w+|(draft|whisper|embeddings)model)"
)
_WITH_NO_VALUE = spellings("""
    --sdflashattention --sdoffloadcpu --sdvaecpu --sdclipgpu --sdvaeauto --sdnotile --ttsgpu
    --musiclowvram
""")


def _unless_default(setting: str) -> Callable[[str], dict[str, Any]]:
    return lambda text: {} if text == "-1" else read_value(setting, text)


def _batch(text: str) -> dict[str, Any]:
    return read_value("batch_and_ubatch", "1" if text == "-1" else text)  # -1 ends batching


def _cache_types(text: str) -> dict[str, Any]:
    return read_value("cache_types", _NUMBERED_CACHE_TYPES.get(text, text))


def _in_plain_flags(words: Sequence[str]) -> list[str]:
    """Restate what has no flag of its own: the model, and the words after a backend."""
    words = [part for word in words for part in _cut_at_equals(word)]
    if "--config" in words or _names_saved_settings(words):
        raise InputError(
            "KoboldCpp takes its settings from the .kcpps file that this command names; "
            "give that file itself with --command-file"
        )
    model, rest = _positional_model(list(words))
    for flag in [word for word in BACKEND_FLAGS if word in rest]:
        start = rest.index(flag) + 1
        values = list(takewhile(lambda word: word.isalnum(), rest[start:]))
        rest[start : start + len(values)] = _backend_words(flag, values, words)
    return [*model, *rest]


def _cut_at_equals(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _names_saved_settings(words: Sequence[str]) -> bool:
    return bool(words) and words[0].lower().endswith((".kcpps", ".kcppt"))


def _positional_model(words: list[str]) -> tuple[list[str], list[str]]:
    """Take out a model that follows no flag of its own, and the port after it."""
    if any(word in _NAMING_THE_MODEL for word in words):
        return [], _without_later_shards(words)
    flag = ""
    for index, word in enumerate(words):
        if word.startswith("-"):
            flag = word
            continue
        takes_a_file = _TAKING_A_GGUF.fullmatch(flag) and flag not in _WITH_NO_VALUE
        is_a_value = takes_a_file and words[index - 1] == flag
        is_first = index == 0 and "=" not in word and not word.isdecimal()
        is_model = word.lower().removesuffix("?download=true").endswith(".gguf")
        if is_first or (is_model and not is_a_value):
            port = list(takewhile(str.isdecimal, words[index + 1 : index + 2]))
            rest = words[:index] + words[index + 1 + len(port) :]
            return ["--model", word, *(["--port", *port] if port else [])], rest
    return [], words


def _without_later_shards(words: list[str]) -> list[str]:
    """--model may list every part of a model, and the first stands for them all."""
    pairs = pairwise(["", *words])
    return [word for before, word in pairs if not all(map(_SHARD.search, (before, word)))]


def _backend_words(flag: str, values: list[str], words: Sequence[str]) -> list[str]:
    """It chooses cards by setting the backend's own variable, and so does this."""
    cards = [value for value in values if value.isdecimal()]
    plain = [value for value in values if value not in cards and value not in _CUDA_WORDS]
    plain += [word for value in values for word in _CUDA_WORDS.get(value, ())]
    if not cards:
        return plain
    if flag == "--usevulkan":
        return [*plain, f"GGML_VK_VISIBLE_DEVICES={','.join(cards)}"]
    if any(word in _SPLIT_FLAGS for word in words):  # With a split, it is only the main card.
        return [*plain, "--maingpu", min(cards)]
    return [*plain, f"CUDA_VISIBLE_DEVICES={min(cards)}"]


SYNTAX = Syntax(
    flags=(
        Flag("--gpulayers", "n_gpu_layers", bare="1"),
        Flag("--moecpu -ncmoe --n-cpu-moe", "n_cpu_moe", bare="all"),
        Flag("--overridetensors", "overrides"),
        Flag("--tensor_split --tensorsplit", "tensor_split", takes_words=True),
        Flag("--splitmode", "split_mode"),
        Flag("--maingpu", "main_gpu", read=_unless_default("main_gpu")),
        Flag("--device", "devices"),
        Flag("--autofit", "fit", "", True),
        Flag("--autofitpadding", "fit_target"),
        Flag("--contextsize", "ctx"),
        Flag("--batchsize --blasbatchsize --batch-size -b", "batch_and_ubatch", read=_batch),
        Flag("--ubatchsize", "ubatch"),
        Flag("--threads -t", "threads", read=own_threads("threads")),
        Flag(
            "--blasthreads --batchthreads --threadsbatch --threads-batch",
            "threads_batch",
            read=own_threads("threads_batch"),
        ),
        Flag("--useswa", "swa_full", "", False),
        Flag("--noswa", "swa_full", "", True),
        Flag("--draftmodel", "draft_model"),
        Flag("--draftamount", "draft_tokens"),
        Flag("--draftgpulayers", "draft_layers"),
        Flag("--usemtp", "use_mtp", read=lambda _: {"spec_type": ["draft-mtp"]}, bare="1"),
        Flag("--mmproj", "mmproj"),
        Flag("--mmprojcpu", "mmproj_offload", "", False),
        Flag("--flashattention", "flash_attn", "", "on"),
        Flag("--noflashattention -nofa", "flash_attn", "", "off"),
        Flag("--quantkv", "cache_types", read=_cache_types),
        Flag("--usecpu --noblas", "use_cpu", read=lambda _: {"devices": ()}, bare="1"),
        Flag("--lowvram", "kv_offload", "", False),
        Flag("--usemmap", "mmap", "", True),
        Flag("--nommap", "mmap", "", False),
        Flag("--usemlock", "mlock", "", True),
        Flag("--moeexperts", "experts_used", read=_unless_default("experts_used")),
        Flag("--overridekv", "override_kv"),
    ),
    # Other models that it loads are among these, and their options are harmless without them.
    warned=spellings("""
        --lora --noavx2 --failsafe --useclblast --nommq --nopipelineparallel --smartcache
        --enableguidance --swapadding --parallelrequests --continuous-batching --contbatch
        --draftgpusplit --rpctargets --sdmodel --sdconfig --whispermodel --ttsmodel
        --embeddingsmodel --musicllm --musicembeddings --musicdiffusion --musicvae
    """),
    harmless=spellings("""
        --usecuda --usecublas --usehipblas --usevulkan --host --port --launch --version --analyze
        --checkforupdates --loramult --noshift --no-context-shift --nofastforward --ropeconfig
        --overridenativecontext --debugmode --onready --benchmark --prompt -p --cli --genlimit
        --promptlimit --multiuser --multiplayer --websearch --remotetunnel --highpriority
        --foreground --preloadstory --savedatafile --quiet --ssl --nocertify --visionmaxres
        --visionmaxtokens --image-max-tokens --visionmintokens --image-min-tokens --password
        --ratelimit --ignoremissing --chatcompletionsadapter --jinja --jinja-tools --jinjatools
        --jinja-kwargs --jinjakwargs --chat-template-kwargs --jinjatemplate --chat-template-file
        --jinjathink --reasoningeffort --smartcontext --unpack --exportconfig --exporttemplate
        --nomodel --defaultgenamt --gendefaults --gendefaultsoverwrite --nobostoken --maxrequestsize
        --downloaddir --mcpfile --showgui --skiplauncher --singleinstance --pipelineparallel
        --forceversion --testmemory --admin --adminpassword --admindir --adminunloadtimeout
        --routermode --reqtimeout --autoswapmode --baseconfig
        --rpcmode --rpcport --rpchost --rpcdevice
        --hordemodelname --hordeworkername --hordekey --hordemaxctx --hordegenlen --hordeconfig
        --sdthreads --sdclamped --sdclampedsoft --sdt5xxl --sdclip1 --sdclipl --sdclip2 --sdclipg
        --sdphotomaker --sdflashattention --sdoffloadcpu --sdvaecpu --sdclipgpu --sdconvdirect
        --sdvae --sdvaeauto --sdquant --sdlora --sdloramult --sdtiledvae --sdgendefaults --sdnotile
        --sdaudiovae --sdclipdevice --sdmaingpu --sdupscaler --sdvaedevice --sdvramlimit
        --ttswavtokenizer --ttsgpu --ttsmaxlen --ttsthreads --ttsdir --musiclowvram
        --embeddingsmaxctx --embeddingsgpu
    """),
    in_plain_flags=_in_plain_flags,
)
_SAVED_AND_KEPT = ("--host", "--port", "--password", "--adminpassword")
# A saved file holds every setting, and these values change nothing.
_SAVED_DEFAULTS = {
    "splitmode": "layer", "autofitpadding": 1024, "draftamount": 8, "draftgpulayers": 999,
    "parallelrequests": 1, "quantkv": "f16", "maingpu": -1, "moeexperts": -1, "gpulayers": -1,
}  # fmt: skip


def saved_arguments(saved: Mapping[str, Any]) -> list[str]:
    """Spell the settings of a .kcpps file as arguments, as far as they can matter."""
    saved = dict(saved)
    saved["model"] = saved.pop("model_param", None) or saved.get("model")
    for old, new in (("flashattention", "noflashattention"), ("useswa", "noswa")):
        if old in saved:  # Files from before these became the default say so by a false value.
            saved.setdefault(new, not saved.pop(old))
    modelled = {spelling for flag in SYNTAX.flags for spelling in flag.spellings.split()}
    wanted = {"--model", *modelled, *SYNTAX.warned, *BACKEND_FLAGS, *_SAVED_AND_KEPT}
    words = []
    for key, value in saved.items():
        flag = f"--{key}"
        is_set = bool(value) and value != _SAVED_DEFAULTS.get(key)
        is_told_by_nothing = (key, value) in (("gpulayers", 0), ("usevulkan", []))
        if flag in wanted and (is_set or is_told_by_nothing):
            values = value if isinstance(value, list) else [value]
            words += [flag] if value is True else [flag, *map(str, values)]
    return words
