"""Verdicts as one lazy plan with no Python in it.

Polars spends time on each expression before it reads a row, and spends it again for each branch
that shares a part of the plan. So no plan branches by column, and only the few expressions that
touch the rows are repeated for each. The others work on *folded* tables: like columns form a
stack, and lie one below the other, each in its `LAYER`. The stacks lie side by side, each under
the tag of its first column, whose formulas serve them all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import polars as pl

from polars_outliers.base.columns import PREFIX, col, frame_of, struct
from polars_outliers.base.unstable import join_small
from polars_outliers.engine import derive
from polars_outliers.engine.formulas import (
    Formulas,
    View,
    formulas_of,
    in_frame,
    root_names,
)
from polars_outliers.engine.parameters import MODEL_ROW, Parameters
from polars_outliers.engine.polars.backend import addends_of
from polars_outliers.engine.polars.statistics import (
    ColumnRequest,
    aggregate,
    aggregate_groups,
    merge_requests,
    statistics_of,
)
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import COUNTS, POSITION, ROW, Column, Verdicts, carried
from polars_outliers.rules.fences import SIDES, Lookup

LAYER = f"{PREFIX}layer"
_FLAG, _GROUP, _SIZE, _STACK = (PREFIX + name for name in ("flag", "group", "rows", "stack"))
# Planning a column apart takes a millisecond or two, so up to this many cost about 25 ms.
_FEW_COLUMNS = 16

_Fields = Mapping[str, pl.Expr]


class NativeVerdicts(Verdicts):
    """A lazy frame, judged by a model or else by what it learns from its own rows.

    If a view is `separable`, a later step may want only some columns' results. Polars can leave
    the others unread only if they aren't stacked, so a few columns are then learned apart.
    """

    def __init__(
        self,
        frame: pl.LazyFrame,
        task: Task,
        model: Parameters | None = None,
        separable: bool = False,
    ) -> None:
        self.task, self.schema, self._model = task, frame.collect_schema(), model
        # Both learning and judging read the rows, and a random source would give each its own.
        self.frame = frame if model else frame.cache()
        order = None if task.order_by is None else (task.order_by, self.schema[task.order_by])
        self._formulas = {
            name: formulas_of(in_frame(task.bound_rules[name], self.schema), str(i), order=order)
            for i, name in enumerate(task.columns)
        }
        # What formulas read beside their own column must keep its name in every layer.
        self._others = list(dict.fromkeys([*task.predictors, *(order or ())[:1]]))
        is_apart = separable and model is None and len(task.columns) <= _FEW_COLUMNS
        stacks = [[name] for name in task.columns if is_apart or name in self._others]
        if not is_apart:
            stacks += task.stacks((n for n in task.columns if n not in self._others), self.schema)
        # Shallow stacks are padded, so deep ones are cut, and at most half of a table is padding.
        self._depth = depth = -(-len(task.columns) // len(stacks))
        stacks = [names[i : i + depth] for names in stacks for i in range(0, len(names), depth)]
        stacks.sort(key=lambda names: task.positions[names[0]])
        self._stacks = {self._formulas[names[0]]: names for names in stacks}
        self._steps: list[dict[str, pl.Expr]] = []
        self._flags: dict[str, pl.Expr] = {}

    def column(self, name: str) -> pl.Expr:
        return col(name)

    def flag(self, column: str) -> pl.Expr:
        if column in self._flags:
            return self._flags[column]
        return self._formulas[column].stages(_flag).results["flag"]

    def flag_once(self) -> list[pl.Expr]:
        """Work out all flags `once`, so that no later step has to hold the fences of each row."""
        flags = self.once(map(self.flag, self.task.columns))
        self._flags = dict(zip(self.task.columns, flags, strict=True))
        return flags

    def new_values(self, view: View) -> dict[str, Column]:
        return {name: fields["new"] for name, fields in self.every_row(view).items()}

    def put(self, new: Mapping[str, Column], spared: Column | None) -> dict[str, Column]:
        changed = {n: self.flag(n) if spared is None else self.flag(n) & ~spared for n in new}
        return {name: pl.when(changed[name]).then(new[name]).otherwise(col(name)) for name in new}

    def every_row(self, view: View) -> dict[str, Mapping[str, Column]]:
        return {name: formulas.stages(view).results for name, formulas in self._formulas.items()}

    def findings(self, view: View, *options: object, carry: Sequence[str] = ()) -> pl.LazyFrame:
        by, kept = self.task.by, [*self.task.by, *self._others]
        flags = {_FLAG + own.tag: self.flag(name) for name, own in self._formulas.items()}
        labels = {carried(i): col(name) for i, name in enumerate(carry) if name not in by}
        rows = self.attach(self._shared.with_row_index(ROW), flags.values())
        rows = rows.select(ROW, *map(col, self.task.reads), **flags, **labels)

        def cell(first: Formulas, name: str) -> _Fields:
            flag = {_FLAG + first.tag: pl.col(_FLAG + self._formulas[name].tag)}
            return flag if name in kept else flag | {first.column: col(name)}

        # A union lets Polars drop the rows' order, and so join many groups several times faster.
        rows = rows.filter(pl.any_horizontal(*flags))
        found = self._fold(pl.union([rows, rows.clear()]), [ROW, *kept, *labels], cell)
        found = found.filter(pl.any_horizontal(_FLAG + first.tag for first in self._stacks))
        # All terms but the limits are brought to the outliers alone.
        results = {
            first: {_FLAG: pl.col(_FLAG + first.tag), **first.stages(view, *options).results}
            for first in self._stacks
        }
        keys = {carried(i): col(name) for i, name in enumerate(carry) if name in by}
        found = self._attach_folded(found, results.values()).with_columns(**keys)
        return (
            self._unstack(found, [ROW, *keys, *labels], results).filter(pl.col(_FLAG)).drop(_FLAG)
        )

    def counts(self) -> pl.LazyFrame:
        masks = {
            PREFIX + kind + own.tag: each
            for own in self._formulas.values()
            for kind, each in own.stages(_masks).results.items()
        }
        by, sums = list(map(col, self.task.by)), [pl.len().alias(_SIZE), pl.col(*masks).sum()]
        marked = self.attach(self.frame, masks.values()).select(*by, **masks)
        counted = marked.group_by(by).agg(sums) if by else marked.select(sums)

        def fields(formulas: Formulas) -> _Fields:
            own = {name: pl.col(PREFIX + name + formulas.tag) for name in COUNTS if name != "rows"}
            if formulas.is_constant:
                rest = pl.col(_SIZE) - own["missing"] - own["below"] - own["above"]
                own["unjudged"] = pl.when(formulas.term(Formulas.judged)).then(0).otherwise(rest)
            return {"status": formulas.term(Formulas.status), **own}

        columns = list(map(fields, self._formulas.values()))
        used = (each for own in columns for each in own.values())
        counted = self.attach(counted, used)
        counted = counted.with_columns(self.task.key_columns)
        table = _to_long(counted, [*self.task.keys, _SIZE], columns, POSITION)
        return table.rename({_SIZE: "rows"}).cast(dict.fromkeys(COUNTS, pl.Int64))

    def totals(self) -> pl.LazyFrame:
        addends: dict[str, pl.Expr] = {}
        columns = []
        for i, name in enumerate(self.task.columns):
            own = addends_of(col(name), self.schema[name])
            addends |= {f"{PREFIX}{field}{i}": each for field, each in own.items()}
            columns.append({field: pl.col(f"{PREFIX}{field}{i}") for field in own})
        keys, sums = list(self.task.keys), pl.col(list(addends)).sum()
        rows = self._shared.select(*self.task.key_columns, **addends)
        table = rows.group_by(keys).agg(sums) if keys else rows.select(sums)
        return _to_long(table, keys, columns, POSITION).cast({"parts": pl.Int64})

    def show(self, view: View, *options: object) -> list[pl.LazyFrame]:
        """Give what `Parameters.show` does."""
        stages = ([derive.redacting(first.bound_rules, first.tag)] for first in self._stacks)
        table = derive.run(self._table, derive.side_by_side(stages)).cache()
        results = {f: view(formulas_of(f.bound_rules, f.tag), *options) for f in self._stacks}
        shapes = table.select(**{first.tag: struct(own) for first, own in results.items()})
        alike = defaultdict[str, dict[Formulas, _Fields]](dict)
        for first, shape in zip(results, shapes.collect_schema().dtypes(), strict=True):
            alike[str(shape)][first] = results[first]
        return [self._unstack(table, self.task.keys, own) for own in alike.values()]

    def once(self, columns: Iterable[pl.Expr]) -> list[pl.Expr]:
        """Have `attach` work out some expressions once, and give the way to their results."""
        step = {f"{PREFIX}step{len(self._steps)} {i}": each for i, each in enumerate(columns)}
        self._steps.append(step)
        return list(map(pl.col, step))

    def attach(self, rows: pl.LazyFrame, results: Iterable[Column]) -> pl.LazyFrame:
        """Add the terms that some expressions on the frame's own columns use."""
        used = [*results, *_merged(self._steps).values()]
        names = set(root_names(each for each in used if isinstance(each, pl.Expr)))
        terms = {first: first.carrying(names)[0] for first in self._stacks}
        if not any(terms.values()):
            return rows
        table = self._table.with_columns(**_merged(terms.values()))
        # The name of each stack's term, for each of its columns.
        renamed = {
            term: [_retagged(term, first.tag, self._formulas[name].tag) for name in stack]
            for first, stack in self._stacks.items()
            for term in terms[first]
        }
        rows = (
            self._carry(rows, table, renamed) if self._model else self._join(rows, table, renamed)
        )
        for step in (_merged(f.carrying(names)[1] for f in self._formulas.values()), *self._steps):
            rows = rows.with_columns(**step)
        return rows

    def _join(
        self,
        rows: pl.LazyFrame,
        table: pl.LazyFrame,
        renamed: Mapping[str, list[str]],
    ) -> pl.LazyFrame:
        """Unfold a table of learned terms, and bring them to the rows."""
        keys, depth = list(self.task.keys), self._depth
        if depth > 1:
            table = table.sort(pl.col(_GROUP).cast(pl.UInt64) * depth + pl.col(LAYER)).select(
                pl.col(keys).gather_every(depth),
                *(
                    pl.col(term)
                    .reshape((-1, depth))
                    .arr.to_struct([*names, *(f"{term} {i}" for i in range(len(names), depth))])
                    for term, names in renamed.items()
                ),
            )
            table = table.unnest(*renamed)
        terms = [name for names in renamed.values() for name in names]
        table = table.select(*keys, *terms)
        if keys:
            # Joining just the keys would copy less, but Polars may then pair them with other rows.
            return join_small(rows.with_columns(self.task.key_columns), table, keys)
        # A cross join would write each term out for each row. No rows must stay none.
        rows = pl.concat([rows.with_columns(**{_FLAG: True}), table], how="horizontal_extend")
        return (
            rows.with_columns(pl.col(terms).first(ignore_nulls=True))
            .filter(pl.col(_FLAG))
            .drop(_FLAG)
        )

    def _carry(
        self, rows: pl.LazyFrame, folded: pl.LazyFrame, renamed: Mapping[str, list[str]]
    ) -> pl.LazyFrame:
        """Do the same for a model's terms, which are worked out at once."""
        assert self._model is not None
        task, height, terms = self.task, self._model.height, folded.select(*renamed).collect()
        table = frame_of(
            terms[term].slice(layer * height, height).alias(name)
            for term, names in renamed.items()
            for layer, name in enumerate(names)
        )
        if not task.by:
            return rows.with_columns(_constants(table))
        rows = self._with_model_rows(rows, table)

        def or_unseen(term: pl.Series, unseen: pl.Expr) -> pl.Expr:
            if term.tail(1).has_nulls():
                return pl.col(term.name)
            if term.has_nulls():
                return pl.when(pl.col(MODEL_ROW).is_not_null()).then(term.name).otherwise(unseen)
            return pl.col(term.name).fill_null(unseen)

        return rows.with_columns(map(or_unseen, table, _constants(table.tail(1))))

    def _with_model_rows(self, rows: pl.LazyFrame, table: pl.DataFrame | None) -> pl.LazyFrame:
        """Add the `MODEL_ROW` of the known groups, and their rows of a table."""
        assert self._model is not None
        match = self._model.key_match(tuple(self.schema[name] for name in self.task.by))
        known = match.known if table is None else match.known.hstack(table[match.known[MODEL_ROW]])
        rows = rows.with_columns(self.task.key_columns).with_columns(match.casts)
        return join_small(rows, known.lazy(), list(self.task.keys))

    def _attach_folded(self, rows: pl.LazyFrame, results: Iterable[_Fields]) -> pl.LazyFrame:
        """Add to a folded table the terms that its stacks' results use."""
        names = set(root_names(each for own in results for each in own.values()))
        per_group, per_row = zip(*(first.carrying(names) for first in self._stacks), strict=True)
        table, on = self._table, [*self.task.keys, LAYER]
        if self._model and self.task.by:
            # A model's table has one layer after the other, so a single number finds a row.
            group = pl.col(MODEL_ROW).fill_null(self._model.group_count)
            place = (pl.col(LAYER) * self._model.height + group).alias(_GROUP)
            rows = self._with_model_rows(rows, None).with_columns(place)
            table, on = table.with_row_index(_GROUP), [_GROUP]
        else:
            rows = rows.with_columns(self.task.key_columns)
        rows = join_small(rows, table.select(*on, **_merged(per_group)), on)
        return rows.with_columns(**_merged(per_row))

    def _fold(
        self, frame: pl.LazyFrame, index: Iterable[str], cell: Callable[[Formulas, str], _Fields]
    ) -> pl.LazyFrame:
        """Give each row once for each layer, with each stack's `cell` for its column there."""
        layers = [dict[str, pl.Expr]() for _ in range(self._depth)]
        for first, names in self._stacks.items():
            cells = [cell(first, name) for name in names]
            padding = {name: pl.when(False).then(each) for name, each in cells[0].items()}
            for i, layer in enumerate(layers):
                layer.update(cells[i] if i < len(cells) else padding)
        return _to_long(frame, index, layers, LAYER)

    def _unstack(
        self, folded: pl.LazyFrame, index: Iterable[str], results: Mapping[Formulas, _Fields]
    ) -> pl.LazyFrame:
        """Put the results of some stacks one below the other, each with its `POSITION`."""
        stacks = []
        for first, fields in results.items():
            positions = [self.task.positions[name] for name in self._stacks[first]]
            position = pl.col(LAYER).replace_strict(
                range(len(positions)), positions, default=None, return_dtype=pl.UInt32
            )
            stacks.append({POSITION: position, **fields})
        return _to_long(folded, index, stacks, _STACK).drop(_STACK).drop_nulls(POSITION)

    @cached_property
    def _shared(self) -> pl.LazyFrame:
        return self.frame.cache() if self._model else self.frame

    @cached_property
    def _table(self) -> pl.LazyFrame:
        """The parameters, folded: a row for each group and layer."""
        if (model := self._model) is not None:
            row = pl.int_range(self._depth * model.height, dtype=pl.UInt32, eager=True)
            parts = [(row // model.height).to_frame(LAYER)]
            for first, names in self._stacks.items():
                own = pl.concat(model.tables[name] for name in names)
                parts.append(
                    own.rename({name: _retagged(name, "", first.tag) for name in own.columns})
                )
            return pl.concat(parts, how="horizontal_extend").lazy()
        table = self._learned(grouped=True)
        if self.task.fallback:
            overall = self._learned(grouped=False)
            overall = overall.select(LAYER, pl.exclude(LAYER).name.suffix(derive.OVERALL))
            stages = ([derive.falling_back(f.bound_rules, f.tag)] for f in self._stacks)
            table = derive.run(table.join(overall, LAYER, "left"), derive.side_by_side(stages))
        return table.cache()

    def _learned(self, grouped: bool) -> pl.LazyFrame:
        keys = self.task.key_columns if grouped else []
        index = list(self.task.keys if grouped else ())
        wanted, statistics = {}, dict[str, pl.Expr]()
        for first in self._stacks:
            requests = (request for bound in first.bound_rules for request, _ in bound.requests)
            wanted[first] = merge_requests(requests).values()
            statistics |= statistics_of(first.bound_rules, first.tag, partial(_fields_of, first))
        columns = {
            _struct_name(self._formulas[name], own.log): ColumnRequest(own, name, first.dtype)
            for first, stack in self._stacks.items()
            for name in stack
            for own in wanted[first]
        }

        def cell(first: Formulas, name: str) -> _Fields:
            logs, own = (merged.log for merged in wanted[first]), self._formulas[name]
            return {_struct_name(first, log): pl.col(_struct_name(own, log)) for log in logs}

        if is_direct := len(columns) <= _FEW_COLUMNS or not keys:
            table = aggregate_groups(self.frame, keys, columns)
        else:
            lists = [own.gathered.alias(name) for name, own in columns.items()]
            table = self.frame.group_by(keys).agg(lists)
        if self._depth > 1:
            table, index = table.with_row_index(_GROUP), [_GROUP, *index]
        table = self._fold(table, index, cell)
        if not is_direct:
            table = table.with_columns(
                aggregate(own, pl.col(_struct_name(first, own.log)))
                for first in self._stacks
                for own in wanted[first]
            )
        stages = (derive.deriving(first.bound_rules, first.tag) for first in self._stacks)
        return derive.run(table.select(*index, LAYER, **statistics), derive.side_by_side(stages))


def _struct_name(formulas: Formulas, log: bool) -> str:
    return f"{PREFIX}{formulas.tag} {'logarithms' if log else 'values'}"


def _fields_of(formulas: Formulas, log: bool) -> Lookup:
    return pl.col(_struct_name(formulas, log)).struct.field


def _retagged(name: str, old: str, new: str) -> str:
    """Give the name of the same parameter or term of another column."""
    return PREFIX + new + name.removeprefix(PREFIX + old)


def _merged(parts: Iterable[_Fields]) -> dict[str, pl.Expr]:
    return {name: each for part in parts for name, each in part.items()}


def _constants(row: pl.DataFrame) -> list[pl.Expr]:
    # By way of the number underneath, since Python's times end at microseconds.
    plain = (each.to_physical() if each.dtype.is_temporal() else each for each in row)
    pairs = zip(plain, row, strict=True)
    return [pl.lit(value.item()).cast(each.dtype).alias(each.name) for value, each in pairs]


def _flag(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"flag": formulas.flag()}


def _masks(formulas: Formulas) -> dict[str, pl.Expr]:
    below, above = map(formulas.beyond, SIDES)
    masks = {"missing": formulas.missing(), "below": below, "above": above}
    return masks if formulas.is_constant else masks | {"unjudged": formulas.unjudged()}


def _to_long(
    frame: pl.LazyFrame, index: Iterable[str], parts: Sequence[_Fields], number: str
) -> pl.LazyFrame:
    """Give each row once for each of `parts`, which have the same fields, with its `number`."""
    kept = list(map(col, index))
    structs = {
        f"{PREFIX}part{i}": {number: pl.lit(i, pl.UInt32), **own} for i, own in enumerate(parts)
    }
    if len(parts) == 1:
        return frame.select(*kept, *(e.alias(n) for n, e in structs.popitem()[1].items()))
    frame = frame.select(*kept, **{name: struct(own) for name, own in structs.items()})
    names = {"variable_name": f"{PREFIX}variable", "value_name": f"{PREFIX}fields"}
    stacked = frame.unpivot(list(structs), index=pl.selectors.exclude(*structs), **names)
    return stacked.drop(names["variable_name"]).unnest(names["value_name"])
