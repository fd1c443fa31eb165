"""Hides what looks like a key or a password in a line that gpuview quotes."""

import re

MASK = "[hidden]"

_VALUE = r"""[^\s"'&,;)}\]]"""
_ASSIGNED = r"""["']?(?: ?[=:] ?)["']?"""
_PASSWORD = r"(?:pass(?:word|wd|phrase)|secret|(?:api|access|secret|private|account)[_-]?key)"

# The one group of each pattern is the secret.
_SECRETS = (
    # Keys that begin with their issuer's prefix.
    r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|wandb_v1_|nvapi-|pypi-|AIza)[\w-]{16,})",
    r"\b(sk-(?=[\w-]{0,80}\d)[\w-]{20,})",
    r"\b((?:AKIA|ASIA)[A-Z\d]{16})\b",
    r"\b(eyJ[\w-]{8,}\.[\w.-]{16,})",
    # Secrets in URLs and headers.
    r"://[^\s:/@]*:([^\s/@]+)@",
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(\S+)",
    rf"(?i:[?&](?:key|sig|[a-z-]{{0,8}}signature)=)({_VALUE}{{8,}})",
    r"(?i:\bbearer|\bauthorization\W{1,4}(?:basic|token)) ((?=\S{0,80}[\d=A-Z])[\w.~+/=-]{8,})",
    # Values that follow a name such as 'password' or 'token'. A language model's tokens are
    # spared, since they are short, or words, or in angle brackets.
    rf"(?i:{_PASSWORD}(?:{_ASSIGNED})|(?<!\S)--?[\w-]{{0,40}}{_PASSWORD} +(?!-))"
    rf"(?!(?:None|null|[Ff]alse|[Tt]rue)\b|\[hidden)"
    rf"""((?<=")[^"]+(?=")|(?<=')[^']+(?=')|{_VALUE}+)""",
    rf"(?i:token{_ASSIGNED}|token +)(?![<\[/])((?={_VALUE}{{0,80}}\d)(?![\d.]+\b){_VALUE}{{8,}})",
    rf"(?:_TOKEN|_KEY|_PASS|_PWD)=[\"']?(?!\[hidden)({_VALUE}{{6,}})",
    # A long run of letters and digits, shortly after a word such as 'key' or 'login'.
    r"(?i:(?<![a-z])(?:key|token|secret|password|credentials?|login)(?![a-z]))[^/\n]{1,40}?"
    r"(?<![\w/+-])((?=[A-Za-z]{0,80}\d)(?=\d{0,80}[A-Za-z])[A-Za-z\d]{24}[\w/+=-]*)",
)
_HINTS = re.compile(
    r"key|token|pass|pwd|secret|credential|login|bearer|authorization|://|hooks|hf_|gh._|github_"
    r"|glpat|xox|wandb_v|nvapi|pypi-|aiza|sk-|akia|asia|eyj"
)


def masked(line: str) -> str:
    """Returns the line with each likely secret replaced by MASK."""
    if not _HINTS.search(line.lower()):  # few lines have one, and the patterns are slow to compile
        return line
    for pattern in _SECRETS:
        line = re.sub(pattern, _without_secret, line)
    return line


def _without_secret(match: re.Match[str]) -> str:
    text = match.string
    return text[match.start() : match.start(1)] + MASK + text[match.end(1) : match.end()]
