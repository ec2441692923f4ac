"""Reword a sentence for the web page, which has fields where the command line has options."""

import re
from functools import lru_cache

# By option, the label of its field.
_FIELDS = {
    "--gpu": "GPU", "--cpu": "CPU", "--ram": "RAM", "--os": "System", "--backend": "Backend",
    "--pcie": "PCIe link", "--depth": "Depth", "--prompt": "Prompt", "--draft": "Draft model",
    "--workload": "Workload", "--users": "Users", "--budget": "Budget", "--currency": "Currency",
    "--prices": "Prices", "--builds": "Consider", "--tg": "Decode", "--pp": "Prefill",
    "--engine": "Program", "--min-speed": "Least speed", "--rate": "Exchange rate",
    "--kwh-price": "Price of a kWh", "--hours-a-day": "Hours a day", "--years": "Years",
}  # fmt: skip
_WITHOUT_A_FIELD = """
    --acceptance --allow-hub --cache-bits --calibration --candidate --command --command-file
    --details --entry --expert-miss --expert-policy --file-gib --hot-experts --json --like
    --machine --margin --network --objective --place --prefetch --projector-mib --reserve-mib
    --rig --routing --sell --set --target --unified --write-prices
"""
_REWORDED = {
    r"give it with --machine, or --gpu, --cpu and --ram": "describe your machine",
    r"Give your own with --routing": "Drop your own trace to replace that",
    r"--hot-experts does nothing": "The hot share does nothing",
    r"`moesim list models` shows them all.*": "Choose one from the list, or drop its file here.",
    r"`moesim plan`": "“Run a model”",
    r"as `plan` gives them": "chosen for you",
    r"`plan --objective prefill`": "a plan for prompts",
    r"this server opens no file by its path: (.*)": r"the page cannot open \1; drop that file here",
    r"For an unlisted (.PU), .* in a machine file": r"Choose the nearest \1 from the list.",
    r" Describe one, and join the others with .*": " Describe one.",
    r"--set (?=\w+=)": "\u201cFigures to override\u201d set to ",
    r" The flags shown leave that out.*": "",
    r"this server fetches nothing;.*": "the page fetches nothing; drop its config.json here",
    r" The template lists the names": " Choose one from the list",
    r"which needs -c ": "which needs a context of ",
    r" See docs/\S+": "",
}


def _any_of(options: list[str]) -> str:
    return rf"(?<![\w'-])(?:{'|'.join(options)})(?![\w-])"


_WITH_FIELD = re.compile(_any_of(list(_FIELDS)))
_ABSENT = rf"{_any_of(_WITHOUT_A_FIELD.split())}|`moesim [a-z]"
_ABSENT_ASIDE = re.compile(rf" \([^()]*(?:{_ABSENT})[^()]*\)")
_CLAUSE_END = re.compile(r"(?<=[.;]) (?=[^a-z])|(?<=;) |(?<=,) (?=or |and )")


@lru_cache(1024)
def for_the_page(text: str) -> str:
    text = text.replace("\\\\", "\\")  # Python doubles those of a path that it quotes.
    for pattern, words in _REWORDED.items():
        text = re.sub(pattern, words, text)
    text = _ABSENT_ASIDE.sub("", text)
    clauses = _CLAUSE_END.split(text)
    kept = [clause for clause in clauses if not re.search(_ABSENT, clause)]
    if len(kept) < len(clauses):
        text = re.sub(r"[;,]$", ".", " ".join(kept))
    return _WITH_FIELD.sub(lambda option: f"“{_FIELDS[option[0]]}”", text)
