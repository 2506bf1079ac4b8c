"""What an installation's headers declare and its libraries export, as entries of the ABI list.

pycparser finds the declarations, and the C compiler gives every number.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from abi_list import Entries
from pycparser import CParser, c_ast, c_generator

# The preload library's exports are the driver's, and no program links to it.
PRIVATE_LIBRARIES = {"libpykernels_bench.so", "libpykernels_preload.so", "libpykernels_torch.so"}


class Fact(NamedTuple):
    name: str
    description: str  # with {} in place of the number, if there is one
    number: str = "0"  # a C expression


def _output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


class Source(NamedTuple):
    code: str  # of the header, and of those of ours that it includes
    own_lines: set[int]
    macros: list[str]  # the header's own definitions


def _preprocess(header: Path, include: Path) -> Source:
    code, own_lines, macros, file = list[str](), set[int](), list[str](), Path()
    for line in _output("cc", "-std=c99", "-E", "-dD", "-I", include, header).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            file = Path(marker[1])
        elif line.startswith("#define ") and file == header:
            macros.append(line.removeprefix("#define "))
        elif file.is_relative_to(include) and not line.startswith("#"):
            code.append(line)
            if file == header:
                own_lines.add(len(code))
    return Source("\n".join(code), own_lines, macros)


def _walk(node: Any) -> Iterator[Any]:
    yield node
    for _, child in node.children():
        yield from _walk(child)


def _spell(declared: Any) -> str:
    """A type without the names of its parameters, which are free to change."""
    for node in _walk(declared):
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
    return " ".join(c_generator.CGenerator().visit(declared).split())


def _take_members(node: Any, alias: str | None) -> Iterator[Fact]:
    """Describe the members of a struct, union or enum, and leave only its name in the tree."""
    name = node.name or alias
    if isinstance(node, c_ast.Enum) and node.values:
        for value in node.values.enumerators:
            yield Fact(f"enum {value.name}", f"{{}} in {name}" if name else "{}", value.name)
        node.values = None
    elif isinstance(node, c_ast.Struct | c_ast.Union) and node.decls:
        c_type = f"{type(node).__name__.lower()} {node.name}" if node.name else name
        yield Fact(f"struct {name}", "{} bytes", f"sizeof({c_type})")
        for field in node.decls:
            offset = f"offsetof({c_type}, {field.name})"
            yield Fact(f"field {name}.{field.name}", f"at {{}}, {_spell(field.type)}", offset)
        node.decls = None


def _declarations(source: Source) -> Iterator[Fact]:
    # The system's headers are beyond pycparser, which only needs to know what names a type.
    system_types = sorted(set(re.findall(r"\b(?:\w+_t|FILE)\b", source.code)))
    prelude = "".join(f"typedef int {name};\n" for name in system_types)
    tree: Any = CParser().parse(f"{prelude}#line 1\n{source.code}")
    for item in tree.ext[len(system_types) :]:
        if item.coord.line not in source.own_lines:
            continue
        node = item.decl if isinstance(item, c_ast.FuncDef) else item
        is_typedef = isinstance(node, c_ast.Typedef)
        for part in list(_walk(node)):
            if isinstance(part, c_ast.Enum | c_ast.Struct | c_ast.Union):
                yield from _take_members(part, node.name if is_typedef else None)
        if node.name:
            kind = "function" if isinstance(node.type, c_ast.FuncDecl) else "variable"
            yield Fact(f"{'typedef' if is_typedef else kind} {node.name}", _spell(node.type))


def _macros(definitions: list[str]) -> Iterator[Fact]:
    for definition in definitions:
        name, _, body = definition.partition(" ")
        if not body.strip():  # an include guard
            continue
        if "(" not in name and re.fullmatch(r'[^"]*\b\d[^"]*', body):
            yield Fact(f"macro {name}", "{}", name)
        else:
            yield Fact(f"macro {name}", body)


def _evaluate(expressions: list[str], header: Path, include: Path) -> list[str]:
    prints = "".join(f'printf("%lld\\n", (long long)({text}));\n' for text in expressions)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "numbers.c"), Path(folder, "numbers")
        includes = f'#include "{header}"\n#include <stddef.h>\n#include <stdio.h>\n'
        source.write_text(f"{includes}int main(void) {{\n{prints}}}\n")
        _output("cc", "-std=c99", "-I", include, source, "-o", program)
        return _output(program).split()


def header_entries(include: Path) -> Entries:
    entries = Entries()
    for header in include.rglob("*.h"):
        source = _preprocess(header, include)
        facts = [*_declarations(source), *_macros(source.macros)]
        numbers = _evaluate([fact.number for fact in facts], header, include)
        section = str(header.relative_to(include))
        for fact, number in zip(facts, numbers, strict=True):
            entries[section, fact.name] = fact.description.replace("{}", number)
    return entries


def library_entries(lib: Path) -> Entries:
    return {
        (library.name, f"export {line.split()[-1]}"): ""
        for library in lib.glob("libpykernels*.so")
        if library.name not in PRIVATE_LIBRARIES
        for line in _output("nm", "--dynamic", "--defined-only", library).splitlines()
    }
