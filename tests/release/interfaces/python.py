"""Reads the names in a module's `__all__`, wherever they are defined."""

import ast
import dataclasses
import enum
import inspect
import textwrap

from .declarations import Declaration

# Only embank makes these, so their constructors are not public.
HANDLES = {"Client", "Group", "Pending", "Table"}

# The special methods that give a class a syntax that users write.
OPERATORS = {
    f"__{name}__"
    for name in (
        *("bool", "call", "contains", "delitem", "enter", "eq", "exit"),
        *("getitem", "hash", "iter", "len", "next", "setitem"),
    )
}


def read(module):
    found = [Declaration(module.__name__, ["module"])]
    if hasattr(module, "__version__"):
        found[0].facts.append("has __version__")
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isclass(value):
            found += _read_class(path, value, module)
        elif callable(value):
            found.append(_with_parameters(path, ["function"], value))
        else:
            found.append(Declaration(path, [f"equals {_written(value)}"]))
    return found


def _read_class(path, cls, module):
    package = module.__name__.partition(".")[0]
    own = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == package]
    facts = ["class", *(f"subclass of {base}" for base in _public_bases(own, module))]
    fields = []
    if dataclasses.is_dataclass(cls):
        facts.append("frozen dataclass" if cls.__dataclass_params__.frozen else "dataclass")
        fields = [field.name for field in dataclasses.fields(cls)]
    if cls.__name__ not in HANDLES and any("__init__" in vars(base) for base in own):
        yield _with_parameters(path, facts, cls.__init__, skip=1)
    else:
        yield Declaration(path, facts)

    members = {name: value for base in reversed(own) for name, value in vars(base).items()}
    assigned = {name for base in own for name in _assigned_attributes(base)}
    for name in sorted({*members, *fields, *assigned}):
        if name in OPERATORS and members[name] is not None:
            yield Declaration(f"{path}.{name}", ["method"])
        elif name.startswith("_"):
            continue
        elif name in fields:
            yield Declaration(f"{path}.{name}", ["attribute"])
        elif name in members:
            yield _read_member(f"{path}.{name}", members[name])
        else:
            yield Declaration(f"{path}.{name}", ["attribute", "settable"])


def _public_bases(own, module):
    """Of another package's classes only those named as bases count, since it may change its own."""
    exported = [base for base in own[1:] if base.__name__ in module.__all__]
    foreign = [base for one in own for base in one.__bases__ if base not in (*own, object)]
    return [base.__name__ for base in dict.fromkeys([*exported, *foreign])]


def _assigned_attributes(cls):
    """The names after `self.` that the class's methods assign to."""
    tree = ast.Module([], [])
    for method in vars(cls).values():
        # A dataclass's generated methods have no source.
        if inspect.isfunction(method) and inspect.getfile(inspect.unwrap(method))[0] != "<":
            tree.body += ast.parse(textwrap.dedent(inspect.getsource(method))).body
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def _read_member(path, member):
    if isinstance(member, property):
        return Declaration(path, ["attribute", "settable"] if member.fset else ["attribute"])
    if isinstance(member, classmethod | staticmethod):
        skip = int(isinstance(member, classmethod))
        return _with_parameters(path, ["method", "callable on the class"], member.__func__, skip)
    if inspect.isfunction(member):
        return _with_parameters(path, ["method"], member, skip=1)
    value = member.value if isinstance(member, enum.Enum) else member
    return Declaration(path, ["attribute", f"equals {_written(value)}"])


def _with_parameters(path, facts, function, skip=0):
    declaration = Declaration(path, facts)
    for one in list(inspect.signature(function).parameters.values())[skip:]:
        text = one.name if one.default is one.empty else f"{one.name} = {_written(one.default)}"
        match one.kind:
            case one.POSITIONAL_ONLY:
                declaration.positional.append(f"{text} (by position only)")
            case one.POSITIONAL_OR_KEYWORD:
                declaration.positional.append(text)
            case one.VAR_POSITIONAL:
                declaration.positional.append("*args")
            case one.KEYWORD_ONLY:
                declaration.keyword.append(text)
            case one.VAR_KEYWORD:
                declaration.keyword.append("**kwargs")
    return declaration


def _written(value):
    """Like `repr`, but a dataclass reads the same after it has gained a field with a default."""
    if not dataclasses.is_dataclass(value):
        return repr(value)
    given = (
        f"{field.name}={_written(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if getattr(value, field.name) != field.default
    )
    return f"{type(value).__name__}({', '.join(given)})"
