"""Random queries: joins, groups, subqueries and set operations around random expressions."""

import itertools
import re
from dataclasses import dataclass, replace

from fuzz.expressions import COMPARISONS, Expressions
from fuzz.terms import FAMILIES, Relation, Term, either

_MOST_ROWS = 1_000_000  # that a join may produce if every pair of rows matches
_SUMMABLE_DIGITS = 31
_JOINS = ["JOIN"] * 4 + ["LEFT JOIN"] * 3 + ["RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN", ","]


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: list | None
    ordered: bool  # or limited


def random_query(random, tables):
    return _Writer(random, tables).query()


class _Writer:
    def __init__(self, random, tables):
        self.random = random
        self.tables = list(tables)
        self.parameters = [] if self.chance(0.15) else None
        self.numbers = itertools.count(1)
        self.steps = random.choice([0, 1, 2, 2, 3, 3, 4, 5])  # joins, subqueries and the like still to spend

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def spend(self, share):
        spent = self.steps > 0 and self.chance(share)
        self.steps -= spent
        return spent

    def query(self):
        definitions = []
        while self.spend(0.12):
            name, body = f"w{next(self.numbers)}", self.inner_query()
            definitions.append(f"{name} AS ({body.sql})")
            self.tables += [replace(body, sql=name)] * 4
        body, hidden = (self.set_operation(), []) if self.spend(0.1) else self.select(shown=True)
        sql = f"WITH {', '.join(definitions)}\n{body.sql}" if definitions else body.sql
        ordered, limited = self.chance(0.4), self.chance(0.1)
        if ordered:
            limited = self.chance(0.5)
            keys = [*range(1, len(body.columns) + 1), *hidden]
            sql += self.order_by(self.random.sample(keys, min(len(keys), self.pick(1, 2, 3, 5))))
        sql += self.limit() if limited else ""
        used = list(dict.fromkeys(re.findall(r"\$(\d+)", sql)))
        sql = re.sub(r"\$(\d+)", lambda mark: f"${used.index(mark[1]) + 1}", sql)
        return Query(sql, [self.parameters[int(number) - 1] for number in used] or None, ordered or limited)

    def order_by(self, keys):
        ways = ["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST", " ASC NULLS LAST"]
        return "\nORDER BY " + ", ".join(f"{key}{self.pick(*ways)}" for key in keys)

    def limit(self):
        return f" LIMIT {self.pick(1, 3, 10, 40, 100, 1500)}" + self.pick("", "", " OFFSET 1", " OFFSET 17")

    def expressions(self, columns, subqueries=False, rows=1, shared=None):
        outer = Relation("", tuple(shared or columns), rows)
        subquery = (lambda family: self.subquery(family, outer)) if subqueries else None
        return Expressions(self.random, columns, self.parameters, subquery)

    def inner_query(self, families=None, outer=None):
        """A query for others to read. It sorts by every column before a limit, so its rows are certain."""
        body = self.set_operation(families, outer) if self.spend(0.2) else self.select(families, outer)[0]
        if not outer and self.chance(0.15):
            places = self.random.sample(range(1, len(body.columns) + 1), len(body.columns))
            return replace(body, sql=body.sql + self.order_by(places) + self.limit())
        return body

    def set_operation(self, families=None, outer=None):
        families = families or ["integer", *self.random.choices(FAMILIES, k=self.pick(0, 1, 3))]
        parts = [self.select(families, outer)[0] for _ in range(2 + self.spend(0.2))]
        sql = parts[0].sql
        for part in parts[1:]:
            sql += f"\n{self.pick('UNION ALL', 'UNION ALL', 'UNION', 'INTERSECT', 'EXCEPT')}\n{part.sql}"
        columns = [either(terms[0].sql, terms) for terms in zip(*(p.columns for p in parts), strict=True)]
        return Relation(sql, tuple(columns), sum(part.rows for part in parts))

    def select(self, families=None, outer=None, shown=False):
        """A SELECT, and other terms to sort it by. Only one that is shown may have inexact columns."""
        source, conditions = self.from_clause(_room_beside(outer) if outer else _MOST_ROWS)
        visible, times = source.columns, max(outer.rows, 1) if outer else 1
        if outer:
            conditions += self.links(outer.columns, visible, source.rows * times) * self.chance(0.8)
            visible += outer.columns * self.chance(0.4)
        write = self.expressions(visible, subqueries=True, rows=source.rows * times)
        if self.spend(0.03):
            conditions.append(self.pair_membership(source))
        conditions += [write.condition(self.pick(0, 0, 1, 2)) for _ in range(self.pick(0, 1, 1, 2))]
        if " JOIN " in source.sql and self.chance(0.15):
            conditions.append(f"({self.key(source.columns).sql} IS {self.pick('', 'NOT ')}NULL)")
        self.random.shuffle(conditions)
        tail = f"\nFROM {source.sql}" + (f"\nWHERE {' AND '.join(conditions)}" if conditions else "")
        rows, inexact = source.rows, []
        if self.chance(0.45):
            plain = Expressions(self.random, source.columns)
            keys = [plain.any(self.pick(0, 0, 0, 1, 2)) for _ in range(self.pick(0, 1, 1, 1, 2, 2, 4))]
            keys = [key for key in keys if _reads_columns(key)]
            arguments = self.expressions(source.columns, not outer and self.chance(0.2), source.rows)
            items = [*keys, *(self.aggregate(arguments) for _ in range(self.pick(1, 2, 3, 5)))]
            # DuckDB lets a subquery read a key only if it is a plain column.
            shared = [key for key in keys if key in source.columns]
            write = self.expressions(items[:], bool(shared), source.rows * times, shared)
            items += [write.any(1) for _ in range(self.pick(0, 0, 2))]
            inexact = [self.inexact_aggregate(plain) for _ in range(self.pick(0, 1, 2) * shown)]
            tail += f"\nGROUP BY {', '.join(key.sql for key in keys)}" if keys else ""
            tail += f"\nHAVING {write.condition(1)}" if keys and self.chance(0.3) else ""
            rows = rows if keys else 1
        else:
            items = [write.any(self.pick(0, 0, 1, 2, 3)) for _ in range(self.pick(2, 4, 7) if shown else 3)]
            items.append(self.key(source.columns))
            items += [write.constant(self.pick(*FAMILIES))] * self.chance(0.15)
            inexact = [write.rounded_float(1) for _ in range(self.pick(0, 0, 1) * shown)]
        if families:
            items = [write.mixable(write.of(family, self.pick(0, 0, 1))) for family in families]
        distinct = not inexact and self.chance(0.12)
        columns = [replace(item, sql=f"c{next(self.numbers)}", unique=False) for item in items]
        listed = [
            item.sql
            if shown and self.chance(0.2) and _has_plain_name(item)
            else f"{item.sql} AS {column.sql}"
            for item, column in zip(items, columns, strict=True)
        ]
        listed += [f"{sql} AS c{next(self.numbers)}" for sql in inexact]
        sql = f"SELECT {'DISTINCT ' * distinct}" + ",\n  ".join(listed) + tail
        hidden = [] if distinct else [self.pick(*write.columns).sql]
        return Relation(sql, tuple(columns), rows), hidden

    def aggregate(self, write, family=None):
        """An aggregate with an exact result."""
        term = write.of(family, self.pick(0, 1)) if family else write.any(self.pick(0, 0, 1, 2))
        distinct = "DISTINCT " * self.spend(0.15)
        if not _reads_columns(term) and not family:
            return Term("count(*)", "integer", 7, samples=(1, 2, 5))
        match self.random.randrange(6):
            case 0 | 1 if family in (None, "integer"):
                counted = self.pick(
                    "count(*)", f"count({distinct}{term.sql})", f"count({distinct}{term.sql})"
                )
                result = Term(counted, "integer", 7, samples=(0, 1, 2, 5))
            case 2 | 3 | 4 if (
                term.family in ("integer", "decimal") and term.digits + term.scale <= _SUMMABLE_DIGITS
            ):
                result = Term(f"sum({distinct}{term.sql})", term.family, term.digits + 6, term.scale)
            case 2 | 3 if term.family == "boolean":
                result = Term(f"{self.pick('bool_and', 'bool_or')}({term.sql})", "boolean")
            case 4 if term.family == "boolean" and not family:
                result = Term(f"count_if({term.sql})", "integer", 7)
            case _:
                result = term.written(f"{self.pick('min', 'max')}({term.sql})")
        return result.written(result.sql + self.aggregate_filter(write))

    def inexact_aggregate(self, write):
        term = write.number(0, _SUMMABLE_DIGITS)
        if term.family == "float":  # no cancellation, which would make the order of a sum matter
            return f"{self.pick('sum', 'avg')}(abs({term.sql})){self.aggregate_filter(write)}"
        spreads = (
            ["var_samp", "var_pop", "stddev", "stddev_pop"] if term.digits < 6 and self.spend(0.5) else []
        )
        return f"{self.pick(*spreads or ['avg'])}({term.sql}){self.aggregate_filter(write)}"

    def aggregate_filter(self, write):
        return f" FILTER (WHERE {write.condition(0)})" if self.chance(0.2) else ""

    def source(self, most_rows=_MOST_ROWS, large=False):
        """A table or a derived table under a new alias."""
        fitting = [table for table in self.tables if table.rows <= most_rows] or [self.tables[3]]
        relation = self.pick(*fitting, *fitting[:3], *fitting[:1] * (4 * large))
        if self.spend(0.2) and (inner := self.inner_query()).rows <= most_rows:
            relation = replace(inner, sql=f"({inner.sql})")
        elif self.chance(0.03):
            relation = self.values(relation)
        return self.aliased(relation)

    def aliased(self, relation):
        alias = f"r{next(self.numbers)}"
        columns = tuple(column.written(f"{alias}.{column.sql}") for column in relation.columns)
        return Relation(f"{relation.sql} {alias}", columns, relation.rows)

    def values(self, model):
        """A few rows of constants that occur in another relation."""
        write, likes = Expressions(self.random, ()), [self.key(model.columns), self.pick(*model.columns)]
        rows = [[write.mixable(write.constant(e.family, e)) for e in likes] for _ in range(self.pick(1, 3))]
        listed = ", ".join(f"({first.sql}, {second.sql})" for first, second in rows)
        columns = (either(f"col{place}", terms) for place, terms in enumerate(zip(*rows, strict=True)))
        return Relation(f"(VALUES {listed}{self.pick('', ', (NULL, NULL)')})", tuple(columns), 4)

    def from_clause(self, most_rows):
        """The joined tables, and the conditions that comma joins leave for WHERE."""
        left, conditions = self.source(most_rows, large=self.chance(0.6)), []
        while not conditions and self.spend(0.55):
            if self.chance(0.08):
                left = self.lateral(left)
            else:
                left, conditions = self.join(left, self.pick(*_JOINS), most_rows)
        return left, conditions

    def join(self, left, kind, most_rows):
        right = self.source(20 * most_rows // max(left.rows, 1))
        if self.spend(0.1):
            right = self.join(right, self.pick("JOIN", "LEFT JOIN", "FULL JOIN"), most_rows // 100)[0]
            right = replace(right, sql=f"({right.sql})")
        pairs = max(left.rows, 1) * max(right.rows, 1)
        unique = [column for column in right.columns if column.unique]
        if unique and (pairs > most_rows or self.chance(0.4)):
            on, rows = [f"{self.key(left.columns).sql} = {unique[0].sql}"], left.rows + right.rows
        else:
            on, rows = self.links(left.columns, right.columns, pairs), pairs + left.rows + right.rows
        if self.chance(0.4):
            both = left.columns + right.columns
            sides = self.pick(left.columns, right.columns, both)
            subqueries = kind == "," or (kind == "JOIN" and sides is not both)
            on.append(self.expressions(sides, subqueries, rows).condition(self.pick(0, 1)))
        columns = _repeated(left.columns + right.columns)
        if kind in ("SEMI JOIN", "ANTI JOIN"):
            columns, rows = left.columns, left.rows
        if kind == ",":
            return Relation(f"{left.sql}{self.pick(',', ' CROSS JOIN')} {right.sql}", columns, rows), on
        condition = f"ON {' AND '.join(on)}"
        if self.chance(0.2) and all(re.fullmatch(r"t\d r\d+", side.sql) for side in (left, right)):
            condition = f"USING ({self.pick('id', 'id, k', 'j, id')})"
        return Relation(f"{left.sql}\n  {kind} {right.sql} {condition}", columns, rows), []

    def lateral(self, left):
        inner = self.inner_query(outer=left)
        right = self.aliased(replace(inner, sql=f"LATERAL ({inner.sql})"))
        sql = f"{left.sql}\n  {self.pick('JOIN', 'LEFT JOIN')} {right.sql} ON true"
        return Relation(sql, _repeated(left.columns + right.columns), left.rows * max(right.rows, 1))

    def key(self, columns):
        keys = [column for column in columns if column.key]
        return self.pick(*keys) if keys else Expressions(self.random, columns).column("integer")

    def links(self, left, right, pairs):
        """Conditions between two sides, mostly equalities of keys."""
        links = []
        for _ in range(self.pick(1, 1, 1, 2)):
            a, b = self.key(left), self.key(right)
            if self.chance(0.3):
                a = Expressions(self.random, left).any(self.pick(0, 0, 1))
                b = Expressions(self.random, right).of(a.family, self.pick(0, 0, 1))
            loose = links or (pairs < _MOST_ROWS // 10 and self.chance(0.3))
            signs = ["="] * 5 + ["IS NOT DISTINCT FROM"] + COMPARISONS * bool(loose)
            links.append(f"({a.sql} {self.pick(*signs)} {b.sql})")
        return links

    def subquery(self, family, outer):
        """A term that holds a subquery, which may read the outer columns."""
        if not self.spend(0.9):
            return None
        if family != "boolean":
            return self.scalar(family, outer)
        around = Expressions(self.random, outer.columns)
        sought = around.mixable(around.any(self.pick(0, 0, 1)))
        if self.chance(0.25):
            scalar = self.scalar(sought.family, outer)
            return scalar and Term(f"({sought.sql} {self.pick(*COMPARISONS)} {scalar.sql})", family)
        if self.chance(0.4):
            rows = self.inner_query([sought.family], outer if self.chance(0.65) else None).sql
        else:
            source, tail = self.matches(outer)
            write = Expressions(self.random, source.columns)
            listed = write.mixable(write.of(sought.family, self.pick(0, 1)))
            if self.chance(0.6):
                sought, listed = self.key(outer.columns), self.key(source.columns)
            rows = f"SELECT {listed.sql} {tail}"
        quantified = f"{self.pick(*COMPARISONS)} {self.pick('ANY', 'ALL')}"
        test = self.pick("EXISTS", "NOT EXISTS", f"{sought.sql} {self.pick('IN', 'NOT IN', quantified)}")
        if "EXISTS" in test and self.chance(0.3):
            test = f"{sought.sql} IN"
        return Term(f"({test} ({rows}))", family)

    def matches(self, outer):
        """A source, and FROM and WHERE clauses that may tie it to the outer row."""
        source = self.source(_room_beside(outer))
        pairs = outer.rows * source.rows
        conditions = self.links(outer.columns, source.columns, pairs) if self.chance(0.65) else []
        if self.chance(0.5):
            visible = source.columns + outer.columns * self.chance(0.4)
            conditions.append(self.expressions(visible, True, pairs).condition(1))
        return source, f"FROM {source.sql}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")

    def scalar(self, family, outer):
        if self.chance(0.25):
            table = self.aliased(self.pick(*self.tables[:4]))
            value = Expressions(self.random, table.columns + outer.columns).of(family, 1)
            tail = f"FROM {table.sql} WHERE {table.columns[0].sql} = {self.key(outer.columns).sql}"
        else:
            source, tail = self.matches(outer)
            value = self.aggregate(Expressions(self.random, source.columns), family)
        return replace(value, sql=f"(SELECT {value.sql} {tail})", unique=False)

    def pair_membership(self, outer):
        source, tail = self.matches(outer)
        sought, listed = (", ".join(self.key(side.columns).sql for _ in range(2)) for side in (outer, source))
        return f"({sought}) IN (SELECT {listed} {tail})"


def _room_beside(outer):
    """How many rows a subquery may have, if it is to be paired with every outer row."""
    return 3 * _MOST_ROWS // max(outer.rows, 1)


def _repeated(columns):
    return tuple(replace(column, unique=False) for column in columns)


def _reads_columns(term):
    return bool(re.search(r"\br\d+\.", term.sql))


def _has_plain_name(item):
    """Whether the name of an unaliased item is promised to be DuckDB's."""
    return not re.search(r"SELECT|NOT .*IS |\$", item.sql)
