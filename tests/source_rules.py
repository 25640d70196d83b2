"""Read a package's source, and find where it breaks the rules of docs/architecture.md."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name


class Package:
    """The syntax tree of each module, by its dotted name. Nothing is imported."""

    def __init__(self, folder):
        self.root = folder.name
        self.trees, self.parents = {}, {}
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(folder.parent).with_suffix("").parts
            module = ".".join(parts).removesuffix(".__init__")
            self.trees[module] = ast.parse(path.read_text("utf-8"))
            self.parents[module] = ".".join(parts[:-1])
        # The stub says which module each lazily loaded public name comes from.
        self.public = {
            f"{self.root}.{alias.name}": self.absolute(node, self.root)
            for node in ast.parse((folder / "__init__.pyi").read_text("utf-8")).body
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }

    def absolute(self, node, module):
        return resolve_name("." * node.level + (node.module or ""), self.parents[module])

    def imported_names(self, module):
        """The dotted name of all that `module` imports, wherever in it and in whatever form."""
        for node in ast.walk(self.trees[module]):
            match node:
                case ast.Import():
                    yield from (alias.name for alias in node.names)
                case ast.ImportFrom():
                    for alias in node.names:
                        yield f"{self.absolute(node, module)}.{alias.name}".removesuffix(".*")
                # `import a.b` also binds `a`, and with it every public name.
                case ast.Attribute(value=ast.Name(id=self.root)):
                    yield f"{self.root}.{node.attr}"
                case ast.Call() if last_name(node.func) in ("import_module", "__import__"):
                    yield from self.dynamic_imports(node, module)

    def dynamic_imports(self, call, module):
        given = dict(zip(["name", "package", "locals", "fromlist"], call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords}
        if isinstance(given["name"], ast.Constant):
            anchor = given.get("package")
            anchor = anchor.value if isinstance(anchor, ast.Constant) else self.parents[module]
            name = resolve_name(given["name"].value, anchor)
            yield name
            if "fromlist" in given:
                yield from (f"{name}.{item}" for item in strings_in(given["fromlist"]))

    def dependencies(self, module):
        """The package's other modules that `module` needs."""
        names = set(self.imported_names(module))
        if self.root in names:  # Whoever holds the package holds all its public names.
            names |= set(self.public)
        needed = set()
        for name in names:
            found = [m for m in prefixes(self.public.get(name, name)) if m in self.trees]
            # An import also runs the packages on its way, but not those that are under way.
            needed.update(m for m in found if m == found[-1] or m not in prefixes(module))
        return needed - {module}


def prefixes(name):
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def last_name(node):
    """The `c` of `c` or of `a.b.c`."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def strings_in(node):
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def top_level(module):
    """The file or folder directly under the package that holds `module`."""
    return module.split(".")[1] if "." in module else "__init__"


def imports_of_later_layers(package, layers):
    """`layers` lists each layer's files and folders. A module may import its own and earlier."""
    layers = [["__init__"], *layers, ["__main__"]]
    depth = {name: number for number, layer in enumerate(layers) for name in layer}
    return [
        f"{module} imports {needed}"
        for module in package.trees
        for needed in sorted(package.dependencies(module))
        if depth[top_level(needed)] > depth[top_level(module)]
    ]


def import_circle(package):
    """Modules of which each imports the next, and the last is the first; or an empty list."""
    try:
        TopologicalSorter({m: sorted(package.dependencies(m)) for m in package.trees}).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def family_identifiers(package):
    """The classes that derive from `Family`, with their aliases, and their `name` strings."""
    nodes = [node for tree in package.trees.values() for node in ast.walk(tree)]
    classes, names, n_known = set(), set(), -1
    while len(classes) > n_known:
        n_known = len(classes)
        for node in nodes:
            match node:
                case ast.ClassDef() if {*map(last_name, node.bases)} & {"Family", *classes}:
                    classes.add(node.name)
                    for line in node.body:
                        match line:
                            case ast.Assign([ast.Name("name")]) | ast.AnnAssign(ast.Name("name")):
                                names |= strings_in(line)
                case ast.alias(asname=str()) if node.name in classes:
                    classes.add(node.asname)
    return classes, names


def is_family(node):
    """Whether this is a family, its name or its type, to judge by how it is written."""
    match node:
        case ast.Attribute(inner, "name" | "__class__" | "__name__") | ast.NamedExpr(_, inner):
            return is_family(inner)
        case ast.Call(ast.Name("type"), [inner]):
            return is_family(inner)
        case ast.Subscript(_, ast.Constant("family")):
            return True
    return last_name(node) == "family"


def is_none(node):
    return isinstance(node, ast.Constant) and node.value is None


def family_questions(package):
    """Each place outside families/ that asks which family it has.

    It may ask whether something is a family at all, is None, or is the same as another family.
    """
    classes, names = family_identifiers(package)

    def names_a_family(node):
        return bool({*map(last_name, ast.walk(node))} & classes or strings_in(node) & names)

    def asks(node):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
                return names_a_family(kinds)
            case ast.Match():
                return any(names_a_family(case.pattern) for case in node.cases)
            case ast.Compare():
                sides = [side for side in (node.left, *node.comparators) if not is_none(side)]
                families = [is_family(side) for side in sides]
                return names_a_family(node) or (any(families) and not all(families))
        return False

    return [
        f"{module}:{node.lineno}: {ast.unparse(node).splitlines()[0]}"
        for module, tree in package.trees.items()
        if top_level(module) != "families"
        for node in ast.walk(tree)
        if asks(node)
    ]
