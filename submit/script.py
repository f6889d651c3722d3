"""A batch script's head, with its #SBATCH and #FAIRPACK lines, and its body."""

import re
from dataclasses import dataclass
from itertools import takewhile

from slurm_plugin.model.errors import FairpackError
from submit.arguments import OWN_PREFIX, CommandLine, Option

# sbatch's own rules: quotes group, a backslash escapes, and # begins a comment.
_PIECE = r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_WORD = re.compile(rf"""#.*|(?:{_PIECE}|[^\s"'#\\])+|["']""")
_DIRECTIVE = re.compile(r"\s*#FAIRPACK(?:\s|$)")
# The forms that lua/fairpack/directives.lua reads.
_DIRECTIVE_WORD = re.compile(
    r"""\#.* | (?P<key>[^\s=,]+) (?:
        \s*=\s* (?: (?P<quote>["']) (?P<quoted>.*?) (?P=quote)
                  | (?P<bare> (?: \S*,\s+ (?=[^\s=\#]++\s*+(?!=)) )* \S* ) )  # a list may have spaces
      | \s+ (?P<answer>yes|no|true|false|1|0) (?![^\s,])  # or `movable no` would mean yes
    )?""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Script:
    shebang: str
    head: tuple[str, ...]  # the comments and blank lines before the first command
    body: str

    @classmethod
    def parse(cls, text: str) -> "Script":
        first, *lines = text.split("\n")
        head = tuple(takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
        return cls(first, head, "\n".join(lines[len(head) :]))

    @property
    def directives(self) -> list[Option]:
        lines = (line.split("#FAIRPACK", 1)[1] for line in filter(_DIRECTIVE.match, self.head))
        return [_directive(word) for line in lines for word in _DIRECTIVE_WORD.finditer(line) if word["key"]]

    @property
    def has_late_directives(self) -> bool:
        return any(map(_DIRECTIVE.match, self.body.split("\n")))

    @property
    def comments(self) -> list[str]:
        return [
            line
            for line in self.head
            if line.strip() and not (line.startswith("#SBATCH") or _DIRECTIVE.match(line))
        ]

    def sbatch_line(self) -> CommandLine:
        lines = (line.removeprefix("#SBATCH") for line in self.head if line.startswith("#SBATCH"))
        words = [word for line in lines for word in _words(line)]
        return CommandLine([":" if word.lower() in ("hetjob", "packjob") else word for word in words])

    def with_lines(self, first: list[str], directive: str) -> str:
        """With these lines on top, and this one in place of its #FAIRPACK lines."""
        kept = [line for line in self.head if not _DIRECTIVE.match(line)]
        return "\n".join([self.shebang, *first, *filter(None, [directive]), *kept, self.body])


def sbatch_directive(option: Option) -> str:
    name, value = option
    if value is None:
        return f"#SBATCH --{name}"
    if not re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH --{name}={value}"


def _directive(word: re.Match[str]) -> Option:
    key = word["key"].lower().replace("_", "-").removeprefix("--").removeprefix(OWN_PREFIX)
    if word["bare"] is not None:
        return key, word["bare"].removesuffix(",")
    return key, word["answer"] or word["quoted"]


def _words(line: str) -> list[str]:
    words = [word for word in _WORD.findall(line) if not word.startswith("#")]
    if "'" in words or '"' in words:
        raise FairpackError(f"A quote is not closed in: #SBATCH{line}")
    return [re.sub(_PIECE, _unquoted, word) for word in words]


def _unquoted(piece: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", piece[0] if piece[0][0] == "\\" else piece[0][1:-1])
