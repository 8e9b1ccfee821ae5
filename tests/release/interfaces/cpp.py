"""Reads the public headers with libclang. Private members and `internal` namespaces are left out.

Types are kept as they are written, so that a record reads the same with any standard library. An
alias is a declaration of its own, so a change behind it is still seen.
"""

import ctypes
import subprocess
from collections import defaultdict

from clang import cindex
from clang.cindex import AccessSpecifier, CursorKind, TranslationUnit, TypeKind

from .declarations import Declaration

CLASSES = {CursorKind.CLASS_DECL, CursorKind.STRUCT_DECL, CursorKind.CLASS_TEMPLATE}
FUNCTIONS = {
    CursorKind.CONSTRUCTOR,
    CursorKind.CONVERSION_FUNCTION,
    CursorKind.CXX_METHOD,
    CursorKind.FUNCTION_DECL,
    CursorKind.FUNCTION_TEMPLATE,
}
ALIASES = {CursorKind.TYPE_ALIAS_DECL, CursorKind.TYPEDEF_DECL}

# What a class can do without declaring it, and the expression that makes the compiler say so.
ABILITIES = {
    "aggregate": "__is_aggregate({0})",
    "default-constructible": "__is_constructible({0})",
    "copyable": "__is_constructible({0}, const {0}&) && __is_assignable({0}&, const {0}&)",
    "movable": "__is_constructible({0}, {0}&&) && __is_assignable({0}&, {0}&&)",
}


def read(folders):
    """Takes the folders that a user's compiler has on its include path."""
    headers = {
        str(path): path.relative_to(folder).as_posix()
        for folder in folders
        for path in sorted(folder.rglob("*.h"))
    }
    source = "".join(f"#include <{name}>\n" for name in headers.values())
    found, declared, included = [], defaultdict(list), defaultdict(list)
    for cursor in _parse(source, folders).cursor.get_children():
        header = cursor.location.file and headers.get(cursor.location.file.name)
        if header and cursor.kind == CursorKind.INCLUSION_DIRECTIVE:
            included[header].append(cursor.spelling)
        elif header and cursor.kind == CursorKind.NAMESPACE:
            declarations = list(_read(cursor, ""))
            found += declarations
            declared[header] += [one.name.split("::")[1] for one in declarations]
    _add_abilities(found, source, folders)

    def provided(header):
        return set(declared[header]).union(*map(provided, included[header]))

    # A declaration may move to another header, if the old one includes that.
    return found + [Declaration(f"<{one}>", sorted(provided(one))) for one in headers.values()]


def _parse(source, folders):
    # libclang comes without stddef.h and the like, so it borrows the compiler's.
    builtins = subprocess.check_output(["c++", "-print-file-name=include"], text=True).strip()
    flags = ["-std=c++20", "-isystem", builtins, *(f"-I{folder}" for folder in folders)]
    options = (
        TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
        | TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
    )
    unit = TranslationUnit.from_source("all.cc", flags, [("all.cc", source)], options)
    errors = [str(one) for one in unit.diagnostics if one.severity >= one.Error]
    assert not errors, "\n".join(errors)
    return unit


def _add_abilities(declarations, source, folders):
    classes = [one for one in declarations if one.facts[0] == "class"]
    questions = [(one, ability) for one in classes for ability in ABILITIES]
    answers = (
        f"  k{number} = {ABILITIES[ability].format(one.name)},\n"
        for number, (one, ability) in enumerate(questions)
    )
    unit = _parse(f"{source}enum class Answers {{\n{''.join(answers)}}};\n", folders)
    *_, enum = unit.cursor.get_children()
    for (one, ability), answer in zip(questions, enum.get_children(), strict=True):
        if answer.enum_value:
            one.facts.append(ability)


def _read(cursor, scope):
    name, kind = scope + cursor.spelling, cursor.kind
    if cursor.access_specifier == AccessSpecifier.PRIVATE or cursor.spelling == "internal":
        return
    if kind == CursorKind.NAMESPACE:
        yield from _read_members(cursor, name)
    elif kind in CLASSES and cursor.is_definition():
        yield _read_class(cursor, name)
        yield from _read_members(cursor, name)
    elif kind in FUNCTIONS:
        if not cursor.is_deleted_method() and "internal::" not in cursor.type.spelling:
            yield _read_function(cursor, name)
    elif kind == CursorKind.ENUM_DECL:
        values = [f"{one.spelling} = {one.enum_value}" for one in _enumerators(cursor)]
        yield Declaration(name, ["enum class" if cursor.is_scoped_enum() else "enum", *values])
    elif kind in ALIASES:
        yield Declaration(name, _aliased(cursor.underlying_typedef_type))
    elif kind == CursorKind.VAR_DECL:
        yield Declaration(name, [cursor.type.spelling, f"equals {_initializer(cursor)}"])
    elif kind == CursorKind.FRIEND_DECL:
        for friend in _children(cursor, FUNCTIONS):
            yield from _read(friend, scope)


def _read_members(cursor, name):
    for child in cursor.get_children():
        yield from _read(child, f"{name}::")


def _children(cursor, kinds):
    return [child for child in cursor.get_children() if child.kind in kinds]


def _enumerators(cursor):
    return _children(cursor, {CursorKind.ENUM_CONSTANT_DECL})


def _read_class(cursor, name):
    def public(kind):
        children = _children(cursor, {kind})
        return [one for one in children if one.access_specifier == AccessSpecifier.PUBLIC]

    facts = ["class template" if cursor.kind == CursorKind.CLASS_TEMPLATE else "class"]
    facts += [f"derives from {one.type.spelling}" for one in public(CursorKind.CXX_BASE_SPECIFIER)]
    fields = [_variable(one) for one in public(CursorKind.FIELD_DECL)]
    methods = _children(cursor, {CursorKind.CXX_METHOD})
    overrides = [one.displayname for one in methods if one.is_pure_virtual_method()]
    return Declaration(name, facts, positional=fields, needs=overrides)


def _read_function(cursor, name):
    constructor = cursor.kind == CursorKind.CONSTRUCTOR
    facts = {
        "constructor" if constructor else f"returns {cursor.result_type.spelling}": True,
        "implicit": constructor and not cursor.is_explicit_method(),
        "const": cursor.is_const_method(),
        "static": cursor.is_static_method(),
        "virtual": cursor.is_virtual_method(),
        "noexcept": cursor.type.spelling.endswith("noexcept"),
    }
    parameters = [_variable(one) for one in _children(cursor, {CursorKind.PARM_DECL})]
    return Declaration(name, [fact for fact, holds in facts.items() if holds], parameters)


def _aliased(aliased):
    """A variant may gain alternatives at its end."""
    if not aliased.spelling.startswith("std::variant<"):
        return [f"alias of {aliased.spelling}"]
    places = range(aliased.get_num_template_arguments())
    return [f"alternative {i} is {aliased.get_template_argument_type(i).spelling}" for i in places]


def _variable(cursor):
    """A parameter or a field. Its name counts, since only that tells two of one type apart."""
    text = f"{cursor.type.spelling} {cursor.spelling}".strip()
    default = _initializer(cursor)
    return text if default is None else f"{text} = {default}"


def _initializer(cursor):
    """A number's value, however it is written; the tokens of anything else; or None."""
    tokens = [token.spelling for token in cursor.get_tokens()]
    start = next((i for i, token in enumerate(tokens) if token in ("=", "{")), None)
    if start is None:
        return None
    number = _evaluate(cursor)
    return "".join(tokens[start:]).removeprefix("=") if number is None else repr(number).lower()


def _evaluate(cursor):
    kind = cursor.type.get_canonical().kind
    if kind in (TypeKind.FLOAT, TypeKind.DOUBLE):
        getter = _bind("clang_EvalResult_getAsDouble", ctypes.c_void_p, ctypes.c_double)
    elif TypeKind.BOOL.value <= kind.value <= TypeKind.LONGLONG.value:
        getter = _bind("clang_EvalResult_getAsLongLong", ctypes.c_void_p, ctypes.c_longlong)
    else:
        return None
    result = _bind("clang_Cursor_Evaluate", cindex.Cursor, ctypes.c_void_p)(cursor)
    if not result:
        return None
    value = getter(result)
    _bind("clang_EvalResult_dispose", ctypes.c_void_p, None)(result)
    return bool(value) if kind == TypeKind.BOOL else value


def _bind(name, argument, result):
    """A function of libclang that its Python package does not wrap."""
    return ctypes.CFUNCTYPE(result, argument)((name, cindex.conf.lib))
