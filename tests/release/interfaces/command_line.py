"""Reads the subcommands and flags from the help that CLI11 prints for them."""

import re
import subprocess

from .declarations import Declaration

# CLI11 starts an entry's description in this column, on the next line if the syntax is too long.
DESCRIPTION_COLUMN = 30

SYNTAX = re.compile(
    r"""\ \ (?P<names>\S+)
    (?:\ (?!REQUIRED|Needs:|Excludes:)(?P<type>[A-Z][^\s={]*?)(?::\{(?P<choices>\S+)\})?)?
    (?:=(?P<default>\S+))?
    (?P<repeats>\ \.\.\.)?
    (?P<required>\ REQUIRED)?
    (?:\ \(Env:(?P<variable>\w+)\))?
    (?:\ Needs:(?P<needs>(?:\ -\S+)+))?
    (?:\ Excludes:(?P<excludes>(?:\ -\S+)+))?
    \ *""",
    re.VERBOSE,
)


def help_of(binary):
    """Returns a function from a subcommand's words to its help."""
    return lambda words: subprocess.check_output([binary, *words, "--help"], text=True)


def read(get_help, words=()):
    command = Declaration(" ".join(["embank", *words]), ["command"])
    found, sections = [command], _sections(get_help(words))
    for syntax, _ in sections.get("Positionals:", []):
        command.positional.append(syntax["names"] + ("" if syntax["required"] else " = none"))
        if syntax["repeats"]:
            command.facts.append(f"takes several {syntax['names']}")
    for syntax, description in sections["Options:"]:
        for name in syntax["names"].split(","):
            found.append(_read_flag(command.name, name, syntax, description))
            if syntax["required"]:
                command.needs.append(name)
    for syntax, _ in sections.get("Subcommands:", []):
        found += read(get_help, (*words, syntax["names"]))
    return found


def _sections(text):
    """For each heading, its entries as pairs of a match of SYNTAX and a description."""
    sections = {}
    for paragraph in text.split("\n\n"):
        heading, _, body = paragraph.strip("\n").partition("\n")
        if heading in ("Positionals:", "Options:", "Subcommands:"):
            sections[heading] = [_entry(one) for one in re.split(r"\n(?=  \S)", body)]
    return sections


def _entry(text):
    first_line = text.partition("\n")[0]
    syntax = SYNTAX.fullmatch(first_line) or SYNTAX.fullmatch(first_line[:DESCRIPTION_COLUMN])
    assert syntax, f"cannot read this line of the help: {first_line}"
    return syntax, " ".join(text[syntax.end() :].split())


def _read_flag(command, name, syntax, description):
    facts = [f"takes {syntax['type'] or 'no value'}"]
    if syntax["choices"]:
        facts += [f"accepts {choice}" for choice in syntax["choices"].split(",")]
    if syntax["repeats"]:
        facts.append("takes several")
    if syntax["default"]:
        facts.append(f"defaults to {syntax['default']}")
    if syntax["variable"]:
        facts.append(f"defaults to ${syntax['variable']}")
    # Some defaults are only in the description. Its words may change, but not its values.
    for prose in re.findall(r"\(default: (.*?)\)", description):
        facts += [f"defaults to {value}" for value in re.findall(r"\$\w+|\b\d+\b", prose)]
    needs = (syntax["needs"] or "").split()
    excludes = [f"{command} {other}" for other in (syntax["excludes"] or "").split()]
    return Declaration(f"{command} {name}", facts, needs=needs, excludes=excludes)
