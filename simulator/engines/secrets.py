"""Take keys, tokens and passwords out of what users give, and leave a variable's name instead.

`shells.shell_line` prints such a name so that the shell fills it in.
"""

import re
from collections.abc import Sequence

from simulator.domain.sandbox import current_sandbox

PLACEHOLDER = re.compile(
    r"\$(LLAMA_API_KEY|HF_TOKEN|ADMIN_PASSWORD|SERVER_PASSWORD|URL_LOGIN|URL_QUERY)\b"
)

# What a secret is called: as an option, and as a variable or a key of a configuration file.
_NAME = (
    r"(?i:[\w-]{0,40}?(?:api[-_]?keys?|hordekey|passw(?:or)?d|secret(?:[-_]key)?"
    r"|(?:hf|hub|auth|access|api)[-_]?token))"
)
_OPTION = rf"[-\u2010-\u2015\u2212]{{1,2}}(?:hft|token|{_NAME})"
_SETTING = rf"{_NAME}|hft|(?:[A-Z\d_]{{1,40}}_)?(?:KEY|TOKEN|PASS|PW|AUTH|CREDENTIALS?)"

# One word of a shell, of YAML or of JSON. The punctuation that follows it is not part of it.
_QUOTED = (
    r'\\"[^\n]*?\\"|"(?:\\.|[^"\n\\])*+"|"[^"\n]*"'
    r"|'(?:''|[^'\n])*+'|[\u201c\u201e\u2018][^\u201d\u2019\n]*[\u201d\u2019]"
    r"""|'[^'\s]*\n[^'\s]*'|"[^"\s]*\n[^"\s]*\""""  # wrapped by a terminal
)
_PUNCTUATION = r",;&|)\]}`^\\"
_PIECE = (
    rf"\$\{{[^}}\s]{{0,200}}\}}|\$\([^)\n]{{0,200}}\)|\\ (?=\w)|[^\s\"'{_PUNCTUATION}]"
    rf"|(?!,-)[{_PUNCTUATION}]++(?=[^\s\"'])|\"[^\s\",]*\"|'[^\s',]*'|[\"'](?=\w)"
)
_NEVER_CLOSED = r"[\"'\u201c\u201e\u2018][^\n]*"
_ON_NEXT_LINE = r"[>|][-+]?\r?\n[ \t]+\S+"  # YAML's block
_WORD = rf"{_ON_NEXT_LINE}|(?:{_QUOTED})(?:{_PIECE})*+|{_NEVER_CLOSED}|(?:{_PIECE})++"
_TO_NEXT_ITEM = r"(?:[ \t]*+(?:#.*)?\r?\n){1,99}+[ \t]*- "  # of a YAML list, past comments
_LIST = rf"\[[^\]\n]{{0,2000}}\]|(?:{_TO_NEXT_ITEM}.*)++"
_CONTINUATION = r"[\\`^][ \t]*\r?\n"
# vLLM takes several keys after one option.
_MORE_KEYS = rf"(?:(?:[ \t]|{_CONTINUATION})++(?:\w[\w+=-]*+|\"\w[^\s\"]*\"|'\w[^\s']*')(?![^\s;]))"

_AFTER_OPTION = re.compile(
    rf"(?P<lead>(?<![\w-])(?P<key>(?=--api.key))?(?P<name>{_OPTION})"
    rf"(?:=|[\"']?(?:{_TO_NEXT_ITEM}|(?:[\s,]|{_CONTINUATION})++(?:- +)?)))"
    rf"(?!\$\w+ \+= )(?P<value>{_WORD})(?(key){_MORE_KEYS}*+)"
)
_AFTER_BEARER = re.compile(rf"(?P<lead>(?P<name>Authorization): *\w+ +)(?P<value>{_WORD})")
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
_LOGIN = re.compile(
    r"(?<=://)(?P<value>[^\s\"/]{1,2000}|[^\s\"/:]{1,200}:(?!\d+/)[^\s\"]{1,500}?)"
    r"@(?=(?P<place>[\w.:\[\]-]*))"
)
_SIGNED_QUERY = re.compile(
    r"(?P<lead>(?P<place>://[^\s\"'?]{1,1000})\?)"
    r"(?P<value>(?:[^\s\"'&]{0,2000}&){0,20}?[\w-]{0,40}(?i:token|key|sig|signature|password)="
    r"[^\s\"']*|\$\{(?:env:)?URL_QUERY(?::\?)?\}|%URL_QUERY%)"
)
_REFERENCE = re.compile(r"\$\{(?:env[:.])?([\w-]+)(?::\?)?\}|\$(?:env:)?([A-Za-z_]\w*)|%(\w+)%")
_OTHER_REFERENCE = re.compile(r'"?(?:\$[{(]|!)(\w+)(?::?[-=]|[)!])')  # ${A:-b}, $(A) or !A!
_PLAIN_WORD = re.compile(r"[\w.-]{0,30}")  # too short for a token, and no name with a value
_LONGEST_CHAIN = 3  # of variables that are set from one another

# What was taken out of addresses, by placeholder and place, for `address_to_fetch` alone.
_taken: dict[tuple[str, str], str] = {}


def without_secrets(text: str) -> str:
    """Clean a command, a script, a configuration or an address, and leave its quotes intact."""
    holders: set[str] = set()  # the variables that a secret is read from

    def hidden(match: re.Match[str]) -> str:
        value = match["value"]
        if reference := _REFERENCE.fullmatch(value.strip('"')):
            holders.add(_name_in(reference))
            return match[0]
        if reference := _OTHER_REFERENCE.match(value):
            holders.add(reference[1])
        return match["lead"] + _quoted_like(value, _placeholder(match["name"]))

    def hidden_login(match: re.Match[str]) -> str:
        holders.update(map(_name_in, _REFERENCE.finditer(match["value"])))
        return _kept_aside("$URL_LOGIN", match) + "@"

    text = _LOGIN.sub(hidden_login, text)
    text = _SIGNED_QUERY.sub(lambda match: match["lead"] + _kept_aside("$URL_QUERY", match), text)
    for pattern in (_AFTER_OPTION, _AFTER_BEARER, _assignment(_SETTING), _declaration(_SETTING)):
        text = pattern.sub(hidden, text)
    for _ in range(_LONGEST_CHAIN if holders else 0):
        names = "|".join(sorted(holders))
        text = _declaration(names).sub(hidden, _assignment(names).sub(hidden, text))
    return _HUB_TOKEN.sub("$HF_TOKEN", text)


def words_without_secrets(words: Sequence[str]) -> list[str]:
    """Clean a command that is already split. A secret may start with a dash."""
    kept: list[str] = []
    option, follows_key = "", False
    for word in words:
        name, equals, value = word.partition("=")
        if option:
            kept.append(_placeholder(option) if word else word)
            option, follows_key = "", _placeholder(option) == "$LLAMA_API_KEY"
        elif follows_key and re.fullmatch(r"\w[^=]*=*", word) and not word.endswith(".gguf"):
            continue  # another key of vLLM's
        elif re.fullmatch(_OPTION, name):
            kept.append(f"{name}={_placeholder(name)}" if value else word)
            option, follows_key = "" if equals else name, False
        else:
            kept.append(word if _PLAIN_WORD.fullmatch(word) else without_secrets(word))
            follows_key = False
    return kept


def address_to_fetch(url: str) -> str:
    """Restore an address as it was given. It goes to the server that it names, and no other."""
    for (placeholder, place), secret in _taken.items():
        if placeholder == "$URL_LOGIN":
            url = url.replace(f"://{placeholder}@{place}/", f"://{secret}@{place}/")
        else:
            url = url.replace(f"{place}?{placeholder}", f"{place}?{secret}")
    return url.replace("$URL_LOGIN@", "")


def _assignment(names: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<lead>(?<![\w-])(?P<name>{names})(?:=|[ \t]+=[ \t]*+|[\"']:[ \t]*+|:(?=\s)[ \t]*+))"
        rf"(?P<value>{_LIST}|{_WORD})"
    )


def _declaration(names: str) -> re.Pattern[str]:
    """A variable that is set with no equals sign, as in Kubernetes, a Dockerfile or fish."""
    return re.compile(
        r"(?P<lead>\b(?:(?P<pair>name: )|(?:setx|SETX|setenv|ENV|set -\w+) +|SetEnv\w+\()"
        rf"[\"']?(?P<name>{names})[\"']?(?(pair)[,\s]+value: +|[, ]++(?!=)))(?P<value>{_WORD})"
    )


def _placeholder(name: str) -> str:
    name = name.lower()
    if "token" in name or name.endswith("hft"):
        return "$HF_TOKEN"
    if "pass" in name or "horde" in name:
        return "$ADMIN_PASSWORD" if "admin" in name else "$SERVER_PASSWORD"
    return "$LLAMA_API_KEY"


def _quoted_like(value: str, placeholder: str) -> str:
    """A quote that was never closed stays open, so that it is still reported."""
    if value in ('""', "''", "null", "None"):
        return value
    if re.match(_TO_NEXT_ITEM, value):
        return f" {placeholder}"
    quote = re.match(r"\\?\"|'|", value)
    mark = quote[0] if quote else ""
    return mark + placeholder + (mark if value.count(mark) > 1 else "")


def _kept_aside(placeholder: str, match: re.Match[str]) -> str:
    def assigned(reference: re.Match[str]) -> str:
        found = _assignment(_name_in(reference)).search(match.string)
        return found["value"].strip("\"'") if found else reference[0]

    is_secret = placeholder[1:] not in match["value"]
    if is_secret and not current_sandbox():
        _taken[placeholder, match["place"]] = _REFERENCE.sub(assigned, match["value"])
    return placeholder


def _name_in(reference: re.Match[str]) -> str:
    return reference[1] or reference[2] or reference[3]
