"""Masking the secrets in source code and diffs, of which a run keeps copies."""

import re

from rlrun.config.secrets import redact

_NAME = r"(?:(?:api|access|private)[_-]?key|secret|passw(?:or)?d|token|credential|authorization)\w{0,30}"
# In each, what follows the first group is the secret.
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"""({_NAME}(?:["'\]]{{0,2}}(?:: [\w |]{{1,20}}?)?[ \t]*[=:]|["'],)\s{{0,40}}[rb]?(["']))(?:(?!\2).)+(?=\2)""",
        # As in .env and YAML files.
        rf"""({_NAME}(?:=|: ))[^\s"'()\[\]{{}},$]{{7,}}(?=[ \t\r]*(?:#.*)?$)""",
        # Many a `key` is no secret, so this asks for a long value with a digit.
        r"""(key["'\]]{0,2}[ \t]*[=:][ \t]*["']?)(?=[\w+/-]{0,60}\d)[\w+/-]{20,}={0,2}""",
        r"(://[^\s/:@]*:)[^\s/@]+(?=@)",
        r"(\bBearer )[\w.+/=-]{12,}",
        r"(\b)(?:sk-|gh[pousr]_|github_pat_|glpat-|hf_|xox[abp]-|wandb_v1_|AKIA)(?=[\w-]{0,60}\d)[\w-]{16,}",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[\s\S]*?(?=-----END|\Z)",
    )
]


def mask(text: str) -> str:
    """Hide the values of this process's secret variables, and literals that are named or shaped like secrets."""
    for pattern in _PATTERNS:
        text = pattern.sub(r"\1***", text)
    return redact(text)
