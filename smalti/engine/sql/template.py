"""A bound query whose filters can be bound again with other literals, without parsing anything."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from smalti.engine.plan.expressions import Call, Expression, Literal, literals_in
from smalti.engine.plan.nodes import Query
from smalti.engine.sql import limits
from smalti.engine.sql.context import Statement, Term
from smalti.engine.sql.literals import Parameters, from_python, parameters_by_name
from smalti.engine.sql.refusal import Refusal

# This may also match within a comment or a quoted name. Only a match that the parser took for a literal,
# from its first character to its last, is ever allowed to differ.
_LITERAL = re.compile(r"('[^']*(?:''[^']*)*'|(?<![\w.$])[0-9]+(?:\.[0-9]+)?(?![\w.]))")

Slot = int | str  # a literal's number in the text, or a parameter's name
Changes = dict[int, Literal]  # by the id of the literal that each replaces, since equal ones must stay apart


def shape_of(text: str) -> object:
    """The text between the literals, and which of those are strings."""
    pieces = _LITERAL.split(text)
    return *pieces[::2], *[literal[0] == "'" for literal in pieces[1::2]]


class Template:
    def __init__(self, text: str, tree: exp.Expr, statement: Statement, query: Query) -> None:
        self.text, self.query = text, query
        self._tree, self._statement = tree, statement

    @cached_property
    def _written(self) -> list[re.Match[str]]:
        return list(_LITERAL.finditer(self.text))

    @cached_property
    def _nodes(self) -> dict[Slot, list[exp.Expr]]:
        numbers = {match.span(): number for number, match in enumerate(self._written)}
        nodes: dict[Slot, list[exp.Expr]] = {}
        for node in self._tree.find_all(exp.Literal, exp.Placeholder):
            if isinstance(node, exp.Placeholder):
                nodes.setdefault(node.name.casefold(), []).append(node)
                continue
            number = numbers.get((node.meta.get("start", 0), node.meta.get("end", 0) + 1))
            if number is not None and node.name == _unquoted(self._written[number][0]):
                nodes.setdefault(number, []).append(node)
        return nodes

    def open_slots(self, free: Collection[int]) -> dict[Slot, list[Term]]:
        """The slots that reach nothing but literals whose ids are `free`, and the terms that read each."""
        terms: dict[int, list[Term]] = {}
        for term in self._statement.terms:
            terms.setdefault(id(term.node), []).append(term)

        def is_free(term: Term) -> bool:
            # All or none: the planner merges equal parts of a term, and so may have dropped a literal.
            literals = literals_in(term.bound)
            return bool(literals) and all(id(each) in free for each in literals)

        slots = {}
        for slot, nodes in self._nodes.items():
            readers = [_terms_around(node, terms) for node in nodes]
            if all(own and all(map(is_free, own)) for own in readers):
                slots[slot] = [term for own in readers for term in own]
        return slots

    def changes(self, text: str, parameters: Parameters, slots: Mapping[Slot, list[Term]]) -> Changes | None:
        """What a text of the same shape changes in the plan. None if that is more than the open slots."""
        written, before = _LITERAL.findall(text), self._statement.parameters
        try:
            limits.check(len(text), limits.MAX_CHARACTERS, "characters")
            values = {name: from_python(value) for name, value in parameters_by_name(parameters).items()}
            if values.keys() != before.keys():
                return None
            changed: list[Slot] = [name for name, value in values.items() if value != before[name]]
            changed += [number for number, old in enumerate(self._written) if old[0] != written[number]]
            if not all(slot in slots for slot in changed):
                return None
            terms = {id(term): term for slot in changed for term in slots[slot]}
            return self._bind_again(list(terms.values()), written, values, slots)
        except Refusal:  # binding the whole text will say what is wrong, and where
            return None

    def _bind_again(
        self, terms: list[Term], written: Sequence[str], values: dict[str, Literal], slots: Collection[Slot]
    ) -> Changes | None:
        for number, literal in enumerate(written):
            for node in self._nodes[number] if number in slots else ():
                node.set("this", _unquoted(literal))
        statement = Statement(self._statement.tables, values, self._statement.bind_query)
        changes: Changes = {}
        for term in terms:
            binder = replace(term.binder, context=replace(term.binder.context, statement=statement))
            for old, new in _paired(term.bound, binder.bind(term.node)):
                if not isinstance(old, Literal) or not isinstance(new, Literal):
                    return None
                if changes.setdefault(id(old), new) != new:
                    return None
        return changes


def _unquoted(written: str) -> str:
    return written[1:-1].replace("''", "'") if written.startswith("'") else written


def _terms_around(node: exp.Expr, terms: Mapping[int, list[Term]]) -> list[Term]:
    """Each binding of the filter's term that holds a node, if nothing else can depend on the node."""
    path = [node]
    while path[-1].parent:
        path.append(path[-1].parent)
    # How these are parsed depends on their literals, or their text may become a column's name.
    if any(
        isinstance(each, exp.Interval | exp.DataType | exp.Order)
        or (isinstance(each.parent, exp.Select) and each.arg_key == "expressions")
        for each in path
    ):
        return []
    holder = next((each for each in path if id(each) in terms), None)
    return [] if holder is None or holder.find(exp.Query, exp.Values) else terms[id(holder)]


def _paired(old: Expression, new: Expression) -> Iterator[tuple[Expression, Expression]]:
    """All the literals, in pairs, and any other parts that are not alike."""
    if (
        isinstance(old, Call)
        and isinstance(new, Call)
        and (old.op, old.type, len(old.arguments)) == (new.op, new.type, len(new.arguments))
    ):
        for pair in zip(old.arguments, new.arguments, strict=True):
            yield from _paired(*pair)
    elif old is not new or isinstance(old, Literal):
        yield old, new
