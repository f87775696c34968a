"""Random expressions with one right value: nothing in them depends on row order or on a maths library."""

import datetime
import math
from dataclasses import replace
from decimal import Decimal

from fuzz.tables import WORDS
from fuzz.terms import FAMILIES, MOMENTS, NUMBERS, Term, either

COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]
_DATE_PARTS = "year quarter month week day dayofweek isodow dayofyear isoyear yearweek decade century".split()  # noqa: SIM905
_TIME_PARTS = ["hour", "minute", "second", "millisecond", "microsecond"]
_UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
_INTEGER_DIGITS = {"TINYINT": 2, "SMALLINT": 4, "INTEGER": 9, "BIGINT": 18, "HUGEINT": 37}
_CONSTANTS = {
    "integer": [0, 1, 2, 3, 5, 10, -1, -7, 100, 128, 70_000, 2**31],
    "decimal": [Decimal(text) for text in ("0.0", "0.5", "1.25", "-2.5", "10.00", "0.001", "99.9")],
    "float": [0.0, 0.5, -1.5, 2.0, 10.25, 1e10],
    "boolean": [False, True],
    "date": [datetime.date(2020, 1, 31), datetime.date(2020, 2, 29), datetime.date(1969, 12, 31)],
    "timestamp": [datetime.datetime(2020, 2, 1), datetime.datetime(1970, 1, 1, 12, 30, 15, 250_000)],
    "text": WORDS,
}


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def literal(value):
    match value:
        case str():
            return quoted(value)
        case datetime.datetime():
            return f"TIMESTAMP '{value}'"
        case datetime.date():
            return f"DATE '{value}'"
        case float():
            return f"{value:.17e}" if math.isfinite(value) and value % 0.125 else f"'{value}'::DOUBLE"
    return ("({})" if value < 0 else "{}").format(f"{value:f}" if isinstance(value, Decimal) else value)


class Expressions:
    """Writes expressions over some columns. `subquery(family)` may give a term that holds a subquery."""

    def __init__(self, random, columns, parameters=None, subquery=None):
        self.random = random
        self.columns = columns
        self._parameters = parameters
        self._subquery = subquery

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def any(self, depth):
        return self.of(self.random.choice(self.columns).family if self.columns else "integer", depth)

    def of(self, family, depth):
        if depth <= 0 or self.chance(0.2):
            return self.column(family)
        if self._subquery and self.chance(0.1) and (term := self._subquery(family)):
            return term
        if self.chance(0.2):
            return self._choice(family, depth - 1)
        return getattr(self, f"_{family}")(depth - 1)

    def condition(self, depth):
        return self._boolean(depth).sql

    def column(self, family):
        columns = [column for column in self.columns if column.family == family]
        return self.random.choice(columns) if columns else self.constant(family)

    def constant(self, family, like=None):
        pool = like.samples if like and like.samples and self.chance(0.8) else _CONSTANTS[family]
        value = self.random.choice(pool)
        sql = literal(value)
        if self._parameters is not None and self.chance(0.15):
            self._parameters.append(value)
            sql = f"${len(self._parameters)}"
        digits = len(str(int(abs(value)))) if family in NUMBERS and math.isfinite(value) else 0
        scale = -value.as_tuple().exponent if family == "decimal" else 0
        return Term(sql, family, digits, scale, (value,), modest=digits <= 30 and scale <= 8)

    def number(self, depth, digits=38, families=NUMBERS):
        """A number of at most so many digits, to leave room for arithmetic."""
        for _ in range(5):
            term = self.of(self.random.choice(families), depth)
            if term.digits + term.scale <= digits:
                return term
        return self.constant(families[0])

    def _partner(self, term, depth):
        """Something to compare the term with, or to put in its place."""
        if self.chance(0.5):
            return self.constant(term.family, term)
        other = self.of(term.family, depth)
        return other if _fit_together(term, other) else self.constant(term.family, term)

    def mixable(self, term):
        """DuckDB drops places from decimals that need over 38 digits together, and Smalti does not."""
        if term.family != "decimal" or term.modest:
            return term
        precision, scale = self.pick((12, 3), (25, 6), (32, 2))
        return replace(term, sql=f"TRY_CAST({term.sql} AS DECIMAL({precision}, {scale}))", scale=scale)

    def _small(self, low, high):
        """An integer argument that may differ from row to row."""
        if self.chance(0.75):
            return self.random.randint(low, high)
        return f"({self.column('integer').sql} % {high + 1})::INTEGER"

    def _choice(self, family, depth):
        first = self.mixable(self.of(family, depth))
        second = self.mixable(self._partner(first, depth))
        a, b = first.sql, second.sql
        match self.random.randrange(8):
            case 0:
                sql = f"CASE WHEN {self.condition(depth)} THEN {a} ELSE {b} END"
            case 1:
                sql = f"CASE WHEN {self.condition(depth)} THEN {a} WHEN {self.condition(0)} THEN {b} END"
            case 2:
                subject = self.any(0)
                one, two = (self.constant(subject.family, subject).sql for _ in range(2))
                sql = f"CASE {subject.sql} WHEN {one} THEN {b} WHEN {two} THEN NULL ELSE {a} END"
            case 3:
                sql = f"if({self.condition(depth)}, {a}, {b})"
            case _:
                sql = (
                    f"{self.pick('coalesce', 'coalesce', 'ifnull', 'nullif', 'greatest', 'least')}({a}, {b})"
                )
        return either(sql, [first, second])

    def _boolean(self, depth):
        if self._subquery and self.chance(0.2) and (term := self._subquery("boolean")):
            return term
        if depth and self.columns and self.chance(0.1):
            return self._on_one_column(self.pick(*self.columns), depth)
        negated = self.pick("", "", "NOT ")
        term = self.any(depth)
        match self.random.randrange(0 if depth else 4, 16):
            case 0 | 1 | 2:
                parts = [self.condition(depth - 1) for _ in range(self.pick(2, 2, 3))]
                shared = f" AND {self.condition(0)}" if self.chance(0.2) else ""
                sql = self.pick(" AND ", " OR ", " OR ").join(part + shared for part in parts)
            case 3:
                sql = self.pick("NOT {}", "NOT {}", "{} IS TRUE", "{} IS NOT TRUE", "{} IS NOT FALSE")
                sql = sql.format(self.of("boolean", depth).sql)
            case 4:
                sql = f"{term.sql} IS {self.pick('', 'NOT ', 'NOT ')}NULL"
            case 5:
                sql = f"{term.sql} IS {negated}DISTINCT FROM {self._partner(term, depth).sql}"
            case 6:
                low, high = self._partner(term, 0), self._partner(term, 0)
                sql = f"{term.sql} {negated}BETWEEN {low.sql} AND {high.sql}"
            case 7 | 8:
                items = [self.constant(term.family, term).sql for _ in range(self.pick(1, 2, 3, 5, 12))]
                items += self.pick([], [], [], [], ["NULL"], [self._partner(term, 0).sql])
                sql = f"{term.sql} {negated}IN ({', '.join(items)})"
            case 9 | 10:
                sql = self._text_test(depth, negated)
            case 11:
                families = self.pick(NUMBERS, NUMBERS, MOMENTS)
                left, right = (self.number(depth, 18, families) for _ in range(2))
                sql = f"{left.sql} {self.pick(*COMPARISONS)} {right.sql}"
            case 12 if term.family == "float":
                sql = f"{self.pick('isnan', 'isinf', 'isfinite')}({term.sql})"
            case 12 if term.family == "boolean":
                return term
            case _:
                sql = f"{term.sql} {self.pick(*COMPARISONS)} {self._partner(term, depth).sql}"
        return Term(f"({sql})", "boolean")

    def _on_one_column(self, column, depth):
        """Logic over comparisons of a column with constants, which a scan decides on its codes."""
        if depth:
            left, right = (self._on_one_column(column, depth - 1).sql for _ in range(2))
            return Term(f"({self.pick('', 'NOT ')}({left} {self.pick('AND', 'OR')} {right}))", "boolean")
        families = next((each for each in (NUMBERS[:2], MOMENTS) if column.family in each), [column.family])
        near, other = self.constant(column.family, column).sql, self.constant(self.pick(*families)).sql
        sides = self.random.sample([column.sql, self.pick(near, near, other)], 2)
        compared = f" {self.pick(*COMPARISONS)} ".join(sides)
        sql = self.pick(compared, compared, f"{column.sql} IN ({near}, {other})", f"{column.sql} IS NOT NULL")
        return Term(f"({sql})", "boolean")

    def _fragment(self, text):
        whole = self.random.choice(text.samples or WORDS)
        start = self.pick(0, self.random.randint(0, len(whole)))
        return whole[start : start + self.pick(1, 1, 2, 3, 40)]

    def _text_test(self, depth, negated):
        text = self.of("text", depth)
        one, two = self._fragment(text), self._fragment(text)
        pattern = self.pick("{}%", "%{}", "%{}%", "%{}%{}%", "_{}%", "{}%{}", "%{}_", "{}").format(one, two)
        needle = quoted(one) if self.chance(0.8) else self.column("text").sql
        expression = self.pick("a.*", "[0-9]+", "^[a-c]", ".*(b|7)$", "..?")
        return self.pick(
            f"{text.sql} {negated}LIKE {quoted(pattern)}",
            f"{text.sql} {negated}LIKE {self.pick(quoted(pattern), needle)}",
            f"{text.sql} {negated}ILIKE {quoted(pattern)}",
            f"{text.sql} {negated}LIKE {quoted(self.pick('%!%%', '%a!_%', '_!%%'))} ESCAPE '!'",
            f"{self.pick('starts_with', 'ends_with', 'contains')}({text.sql}, {needle})",
            f"{self.pick('regexp_matches', 'regexp_full_match')}({text.sql}, '{expression}')",
        )

    def _integer(self, depth):
        left = self.number(depth, 20, ["integer"])
        right = self.number(depth, 12, ["integer"]) if self.chance(0.6) else self.constant("integer")
        match self.random.randrange(12):
            case 0 | 1 | 2 | 3:
                sign = self.pick("+", "-", "*")
                digits = left.digits + right.digits if sign == "*" else max(left.digits, right.digits) + 1
                widened = left.sql if self.chance(0.15) else self._as_integer(left, digits)
                return Term(f"({widened} {sign} {right.sql})", "integer", digits)
            case 4:
                form = self.pick(
                    "({0} // nullif({1}, 0))",
                    "mod({0}, nullif({1}, 0))",
                    "CASE WHEN {1} <> 0 THEN {0} % {1} END",
                    "CASE WHEN {0} NOT BETWEEN 0 AND 99 THEN {1} ELSE {0}::TINYINT END",
                )
                return Term(form.format(left.sql, right.sql), "integer", max(left.digits, right.digits))
            case 5:
                sql = f"({left.sql} {self.pick('%', '//')} {self.pick(2, 3, 7, 10)})"
                return Term(sql, "integer", left.digits, samples=(0, 1, 2))
            case 6:
                form = self.pick("abs({})", "(-{})", "sign({})", "round({}, -1)", "trunc({})")
                return Term(form.format(self._as_integer(left, left.digits + 1)), "integer", left.digits + 1)
            case 7:
                source = self.of(self.pick(*NUMBERS, "text", "boolean"), depth)
                type = self.pick(
                    "TINYINT", "UTINYINT", "SMALLINT", "INTEGER", "UINTEGER", "BIGINT", "UBIGINT"
                )
                return Term(f"TRY_CAST({source.sql} AS {type})", "integer", min(source.digits + 1, 20) + 2)
            case 8:
                text = self.of("text", depth)
                form = self.pick("length({0})", "length({0})", "strpos({0}, {1})", "position({1} IN {0})")
                return Term(form.format(text.sql, quoted(self._fragment(text))), "integer", 3)
            case 9:
                start, end = (self._moment(depth).sql for _ in range(2))
                days = f"(CAST({start} AS DATE) - CAST({end} AS DATE))"
                return Term(
                    self.pick(days, f"date_diff('{self.pick(*_UNITS)}', {start}, {end})"), "integer", 11
                )
        moment = self._moment(depth)
        part = self.pick(*_DATE_PARTS, *_TIME_PARTS * (moment.family == "timestamp"))
        form = self.pick("extract({} FROM {})", "date_part('{}', {})", "{}({})")
        return Term(form.format(part, moment.sql), "integer", 8, samples=(1, 2, 12, 2020))

    def _as_integer(self, term, digits):
        types = [name for name, room in _INTEGER_DIGITS.items() if room >= digits] or ["HUGEINT"]
        return f"{term.sql}::{self.pick(types[0], *types[:2])}"

    def _decimal(self, depth):
        left, right = self.number(depth, 24, ["decimal"]), self.number(depth, 12, ["decimal", "integer"])
        digits, scale = max(left.digits, right.digits) + 1, max(left.scale, right.scale)
        match self.random.randrange(8):
            case 0 | 1:
                sql = f"({left.sql} {self.pick('+', '-')} {right.sql})"
            case 2 | 3:
                sql = f"({left.sql} * {right.sql})"
                digits, scale = left.digits + right.digits, left.scale + right.scale
            case 4:
                sql = self.pick("abs({})", "(-{})", "floor({})", "ceil({})", "round({})").format(left.sql)
            case 5:
                sql = f"{self.pick('round', 'trunc')}({left.sql}, {self.pick(-1, 0, 1, 3)})"
            case 6:
                sql = f"({left.sql} % {self.pick('3', '0.7', '2.50')})"
            case _:
                precision, scale = self.pick((4, 1), (9, 0), (12, 3), (18, 2), (30, 5), (38, 2))
                source = self.of(self.pick("integer", "decimal", "decimal", "float", "text"), depth)
                sql, digits = f"TRY_CAST({source.sql} AS DECIMAL({precision}, {scale}))", precision - scale
        return Term(sql, "decimal", digits, scale)

    def _float(self, depth):
        left, right = self.of("float", depth), self.number(depth, 15)
        match self.random.randrange(7):
            case 0 | 1:
                sql = f"({left.sql} {self.pick('+', '-', '*')} {right.sql})"
            case 2:
                sql = f"({self.number(depth, 15).sql} / nullif({right.sql}, 0))"
            case 3:
                sql = self.pick("abs({})", "(-{})", "floor({})", "ceil({})", "trunc({})", "sqrt(abs({}))")
                sql = sql.format(left.sql)
            case 4:
                sql = self.pick("round({})", "round({}, 1)", "round({}, -1)", "({} % 3)").format(left.sql)
            case 5:
                source = self.pick(left, self.of("text", depth))
                sql = f"TRY_CAST({source.sql} AS {self.pick('FLOAT', 'DOUBLE')})"
            case _:
                sql = f"CAST({right.sql} AS DOUBLE)"
        return Term(sql, "float", left.digits + right.digits)

    def rounded_float(self, depth):
        """A float whose last bits are open, so that it may be shown but not computed with."""
        form = self.pick(
            *("ln(abs({}) + 2)", "log2(abs({}) + 2)", "log10(abs({}) + 2)", "exp({} % 20)", "pow({}, 2)"),
            *("(abs({}) ^ 0.5)", "sin({})", "cos({})", "degrees({})", "radians({})"),
        )
        return form.format(f"{self.number(depth, 9, ['integer', 'decimal']).sql}::DOUBLE")

    def _moment(self, depth):
        return self.of(self.pick(*MOMENTS), depth)

    def _date(self, depth):
        date = self.of("date", depth)
        sql = self.pick(
            f"({date.sql} {self.pick('+', '-')} {self._small(0, 400)})",
            f"last_day({date.sql})",
            f"CAST({self.of('timestamp', depth).sql} AS DATE)",
            f"make_date(year({date.sql}), month({date.sql}), {self.pick(1, 28)})",
            f"TRY_CAST({self.pick(date, date, self.column('text')).sql}::VARCHAR AS DATE)",
        )
        return Term(sql, "date", samples=date.samples)

    def _timestamp(self, depth):
        moment, unit = self._moment(depth), self.pick(*_UNITS)
        interval = self.pick(f"INTERVAL ({self._small(-3, 14)}) {unit}", "INTERVAL '1 month 2 days 3 hours'")
        sql = self.pick(
            f"({moment.sql} {self.pick('+', '-')} {interval})",
            f"date_trunc('{unit}', {moment.sql})",
            f"CAST({moment.sql} AS TIMESTAMP)",
        )
        return Term(sql, "timestamp")

    def _text(self, depth):
        text = self.of("text", depth)
        a, part = text.sql, quoted(self._fragment(text))
        match self.random.randrange(10):
            case 0 | 1:
                form = self.pick("({} || {})", "({} || {})", "concat({}, {})", "concat_ws('-', {}, {})")
                sql = form.format(a, self._partner(text, depth).sql)
            case 2:
                sql = f"{self.pick('upper', 'lower', 'reverse', 'trim', 'ltrim', 'rtrim')}({a})"
            case 3 | 4:
                length = self.pick("", f", {self._small(-1, 6)}", f", {self._small(1, 3)}")
                sql = f"substring({a}, {self.pick(1, self._small(-3, 5))}{length})"
            case 5:
                sql = f"{self.pick('left', 'right')}({a}, {self._small(-2, 5)})"
            case 6:
                sql = self.pick(
                    f"{self.pick('trim', 'ltrim', 'rtrim')}({a}, {part})",
                    f"{self.pick('lpad', 'rpad')}({a}, {self._small(0, 9)}, 'é*')",
                    f"replace({a}, {part}, {quoted(self.pick(*WORDS))})",
                    f"split_part({a}, {part}, {self._small(-2, 3)})",
                )
            case 7:
                form = self.pick(
                    "monthname({})", "dayname({})", "strftime({}, '%Y-%m')", "strftime({}, '%d %H:%M')"
                )
                sql = form.format(self._moment(depth).sql)
            case _:
                # Which of 0.0 and -0.0 stands for both is open, and their texts differ.
                source = self.of(self.pick(*FAMILIES), depth)
                sql = f"CAST({source.sql}{' + 0.5' * (source.family == 'float')} AS VARCHAR)"
        return Term(sql, "text", samples=text.samples)


def _fit_together(left, right):
    return max(left.digits, right.digits) + max(left.scale, right.scale) <= 24
