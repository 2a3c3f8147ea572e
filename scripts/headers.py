"""Parses Tote's public headers, for the Python binding, the API reference and the ABI checks.

It relies on the layout that clang-format gives them. As a program, `headers.py INCLUDE` prints the
name of each exported function.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

_INCLUDE = re.compile(r'#include "(.*)"')
_DECLARED_NAME = re.compile(
    r"^(?:#define (?!TOTE_API)(\w+) |typedef \w+ (\w+)|(?:TOTE_API|static) [^(]*?(\w+)\()",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Declaration:
    """Holds one or more declarations, and the comment that they share."""

    comment: str
    code: str
    names: list[str]


def _split_comment(source: str) -> tuple[str, str]:
    """Returns the text of the leading comment, and the source that follows it."""
    found = re.match(r"/\* (.*?)\s*\*/\n*", source, re.DOTALL)
    return (re.sub(r"\n \* ?", "\n", found[1]), source[found.end() :]) if found else ("", source)


class Header:
    """Holds one header, such as "tote/base.h", with its comments and without them."""

    def __init__(self, include: Path, name: str) -> None:
        self.name = name
        self.comment, self._body = _split_comment((include / name).read_text(encoding="utf-8"))
        self.code = re.sub(r"/\*.*?\*/", "", self._body, flags=re.DOTALL)
        self.includes: list[str] = _INCLUDE.findall(self.code)

    def declarations(self) -> list[Declaration]:
        """Splits the header at each empty line that is followed by text in the first column."""
        parts = map(_split_comment, re.split(r"\n\n(?=\S)", self._body))
        return [
            Declaration(comment, code, ["".join(groups) for groups in names])
            for comment, code in parts
            if (names := _DECLARED_NAME.findall(code))
        ]


class Api:
    """Holds all the headers under an include folder."""

    def __init__(self, include: Path) -> None:
        names = sorted(f"tote/{path.name}" for path in include.glob("tote/*.h"))
        self.headers = {name: Header(include, name) for name in names}
        self._code = "".join(header.code for header in self.headers.values())

    def prototypes(self) -> dict[str, str]:
        """Returns the prototype of each exported function, by name and with no semicolon."""
        found = re.finditer(r"^(TOTE_API [^(;]*?(\w+)\([^;]*);", self._code, re.MULTILINE)
        return {match[2]: match[1] for match in found}

    def macros(self) -> dict[str, str]:
        """Returns the text of each macro that has a value, by name."""
        return dict(re.findall(r"#define (\w+) (.*)", self._code))

    def type_tags(self) -> set[str]:
        """Returns the tag of each struct and enum."""
        return set(re.findall(r"(?:struct|enum) (\w+)", self._code))

    def plain_declarations(self) -> str:
        """Returns the types and prototypes in dependency order, in the subset of C for cffi."""
        ordered: dict[str, str] = {}

        def visit(header: Header) -> None:
            if header.name not in ordered:
                for name in header.includes:
                    visit(self.headers[name])
                ordered[header.name] = header.code

        visit(self.headers["tote/tote.h"])
        code = re.sub(r"static inline .*?\n}", "", "".join(ordered.values()), flags=re.DOTALL)
        return re.sub(r"^#.*|TOTE_API", "", code, flags=re.MULTILINE)


if __name__ == "__main__":
    print(*Api(Path(sys.argv[1])).prototypes(), sep="\n")
