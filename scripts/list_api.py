#!/usr/bin/python3
"""Prints every public C++ declaration of egg, as docs/public/cpp.txt holds them.

Usage: scripts/list_api.py [COMPILER_FLAG...]   such as the -I that finds mpi.h
It needs Debian's python3-clang-22.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import AccessSpecifier, Cursor, CursorKind, Diagnostic, Index, TranslationUnit

INCLUDE = Path(__file__).resolve().parents[1] / "include"
# What egg::arch holds depends on the compiler's flags; docs/backends.md lists its tags.
UNLISTED = {"arch", "detail", "experimental"}
HIDDEN = {AccessSpecifier.PRIVATE, AccessSpecifier.PROTECTED}
TYPES = {
    CursorKind.CLASS_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.ENUM_DECL,
    CursorKind.STRUCT_DECL,
}
SKIPPED = {CursorKind.CXX_ACCESS_SPEC_DECL, CursorKind.FRIEND_DECL, CursorKind.STATIC_ASSERT}
# These spell out the members that the compiler would declare.
IMPLIED = ("EGG_COPYABLE", "EGG_MOVABLE")
PARAMETERS = {CursorKind.TEMPLATE_NON_TYPE_PARAMETER, CursorKind.TEMPLATE_TYPE_PARAMETER}


def written(cursor: Cursor) -> str:
    """The declaration on one line, without comments or a type's body."""
    source = Path(cursor.extent.start.file.name).read_bytes()
    text = source[cursor.extent.start.offset : cursor.extent.end.offset].decode()
    text = " ".join(re.sub(r"//.*", "", text).split())
    text = re.sub(r"\b(EGG_INLINE|EGG_PER_TARGET|inline) ", "", text).replace("( ", "(")
    return text.partition(" {")[0] if cursor.kind in TYPES else text


def members(cursor: Cursor, depth: int) -> Iterator[str]:
    yield "  " * depth + written(cursor)
    if cursor.kind not in TYPES:
        return
    for member in cursor.get_children():
        is_listed = member.kind.is_declaration() and member.kind not in SKIPPED | PARAMETERS
        is_listed = is_listed and not written(member).startswith(IMPLIED)
        if is_listed and member.access_specifier not in HIDDEN:
            yield from members(member, depth + 1)


def declarations(namespace: Cursor, scope: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each declaration's scope, name and lines."""
    for cursor in namespace.get_children():
        if cursor.kind == CursorKind.NAMESPACE:
            if cursor.spelling not in UNLISTED:
                yield from declarations(cursor, f"{scope}::{cursor.spelling}")
        elif cursor.kind in SKIPPED or (cursor.kind in TYPES and not cursor.is_definition()):
            continue
        elif cursor.semantic_parent.kind == CursorKind.NAMESPACE:
            name = re.sub(r"<deduction guide for (.*)>", r"\1 guide", cursor.spelling)
            yield scope, name, list(members(cursor, 1))


def main() -> None:
    headers = "".join(f'#include "{path}"\n' for path in sorted(INCLUDE.rglob("*.hpp")))
    unit = Index.create().parse(
        "all.cpp",
        ["-std=c++20", f"-I{INCLUDE}", *sys.argv[1:]],
        [("all.cpp", headers)],
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
    )
    for diagnostic in unit.diagnostics:
        if diagnostic.severity >= Diagnostic.Error:
            sys.exit(str(diagnostic))
    found = [
        declaration
        for cursor in unit.cursor.get_children()
        if cursor.kind == CursorKind.NAMESPACE and cursor.spelling == "egg"
        for declaration in declarations(cursor, "egg")
    ]
    last_scope = ""
    for scope, _, lines in sorted(found):
        if scope != last_scope:
            print(f"namespace {scope}")
        last_scope = scope
        print("\n".join(lines))


if __name__ == "__main__":
    main()
