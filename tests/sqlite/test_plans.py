"""A statement means the same under each of SQLite's plans."""

import json
import random
import re
import sqlite3
import subprocess

import numpy as np
import pytest
from sql_support import EXTENSION, column, connect, filled, nearest, vectors

ROWS = vectors(300)
Q = vectors(1, seed=2)[0]
TEXT = f"'{json.dumps(Q.tolist())}'"

INDEXES = [
    "create index by_tag on docs(tag)",
    "create unique index by_ref on docs(ref)",
    "create index by_lo on users(lo, hi)",
    "analyze",
    "pragma automatic_index = off",
    "pragma reverse_unordered_selects = on",
]

# {r} is the rowid, and {lo}, {hi} and {u} come from constants or from the table `users`.
BEFORE = [
    "{r} between {lo} and {hi}",
    "{r} > {lo}",
    "{hi} >= {r}",
    "{r} < {hi} + 0.5",
    "{r} <= nullif({u}, 2)",
    "{r} in (select id from docs where tag = {u})",
    "{r} in ({lo}, {hi}, 7, 8, 9, 10, 11, null)",
    "{r} = 3 or {r} = 4 or {r} = 200",
]
AFTER = [
    "{r} = {near}",
    "{r} = 17",
    "{r} = null",
    "{r} is {near}",
    "{r} != {near}",
    "{r} is not null",
    "{r} not in (select id from docs where tag = {u})",
    "+{r} > {lo}",
    "{r} % 2 = 0",
    "{r} < {lo} or {r} > {hi}",
    "{r} = {near} or {r} in (5, 6, 7)",
    "{r} = {near} or {r} between {lo} and {hi}",
    "{r} = 17 or distance < 2.2",
    "distance < 2.2",
    "distance <= {u} * 1.1",
    "distance > 1.9",
    "distance between 1.8 and '2.6'",
    "distance is not null",
    "distance < null",
]


def tables(rng):
    """Give a script that makes `v`, and `plain` with the same rows' distances."""
    exact = np.linalg.norm(ROWS - Q, axis=1).tolist()
    rows = ", ".join(f"({i}, x'{row.tobytes().hex()}', {exact[i]})" for i, row in enumerate(ROWS))
    return f"""
        pragma trusted_schema = on;
        create table plain(id integer primary key, embedding, distance real);
        insert into plain values {rows};
        create virtual table v using faiss_aps(dim={len(Q)});
        insert into v(rowid, embedding) select id, embedding from plain;
        create table docs(id integer primary key, ref, tag, mark);
        insert into docs select id, id, id % 4, 0 from plain;
        create table users(id integer primary key, lo, hi);
        insert into users values (1, 0, 99), (2, 100, 199), (3, 150, 299);
        create table q(e);
        insert into q values ({TEXT});
        create table cfg(n, target);
        insert into cfg values (12, 1);
        {"; ".join(rng.sample(INDEXES, rng.randrange(len(INDEXES) + 1)))};
    """


def conditions(chosen, **names):
    return [f"({text.format(near=nearest(ROWS, Q)[1], **names)})" for text in chosen]


def case(rng):
    """Give statements that select ids, and one that selects the same ids from `plain`."""
    before, after = rng.sample(BEFORE, rng.randrange(3)), rng.sample(AFTER, rng.randrange(3))
    if any(re.fullmatch(r"{r} = \S+", text) for text in after):
        # SQLite may put that constant in place of a rowid on the right, which hides the range.
        before = [text for text in before if not text.endswith("{r}")]
    has_k, tag = rng.random() < 0.8, rng.choice(["true", "tag = 1", "tag < 3"])
    constants = {"lo": 100, "hi": 199, "u": 2}

    def on_plain(chosen):
        return " and ".join(["true", *conditions(chosen, r="p.id", **constants)])

    wanted = f"""select p.id from (select * from plain p where {on_plain(before)} order by distance
        limit {12 if has_k else -1}) p join docs on docs.id = p.id
        where {on_plain(after)} and {tag}"""

    others, terms = [], []

    def either(constant, table, value):
        if rng.random() < 0.5:
            return constant
        if table not in others:
            others.append(table)
        return value

    terms.append(f"v.embedding match {either(TEXT, 'q', 'q.e')}")
    if has_k:
        terms.append(rng.choice(["k = {}", "{} = k"]).format(either(12, "cfg", "cfg.n")))
    if rng.random() < 0.3:
        terms.append(f"recall = {either(1, 'cfg', 'cfg.target')}")
    names = either(constants, "users u", {"lo": "u.lo", "hi": "u.hi", "u": "u.id"})
    if names is not constants:
        terms.append(rng.choice(["u.id = 2", "u.lo = 100", "u.id + 0 = 2"]))
    terms += conditions(before + after, r="v.rowid", **names)
    link = rng.choice(["v.rowid = docs.id", "docs.id = v.rowid", "v.rowid = docs.ref"])

    def source(*extra, where=()):
        """Give any order of tables. A forced one has `v` after those that its search needs."""
        order = rng.sample(["v", *others, *extra], 1 + len(others) + len(extra))
        joint = rng.choice([", ", " join ", " cross join "])
        if joint == " cross join ":
            last = max(order.index(name) for name in ["v", *others])
            order[order.index("v")], order[last] = order[last], "v"
        mixed = rng.sample([*terms, *where], len(terms) + len(where))
        return f"from {joint.join(order)} where {' and '.join(mixed)}"

    joined = source("docs", where=[link, tag])
    inner = f"select v.rowid as id, distance {source()}"
    exists = f"{tag} and exists(select 1 {source(where=[link])})"
    among = f"{tag} and id in (select v.rowid {source()})"
    outer = f"select docs.id from docs {rng.choice(['', 'cross'])} join hits using (id) where {tag}"
    page = f"order by distance limit {rng.randrange(8)} offset {rng.randrange(5)}"
    marked = "select id from docs where mark"
    missing = "select id from plain where id not in (select rowid from {})"
    shapes = [
        [f"select docs.id {joined}"],
        [f"select docs.id {joined} group by docs.id"],
        [f"select id from docs where {exists}"],
        [f"select id from docs where {among}"],
        [f"select id from docs where {tag} and (select count(*) {source(where=[link])})"],
        [f"with hits as {rng.choice(['', 'materialized', 'not materialized'])} ({inner}) {outer}"],
        [f"create view hits as {inner}", outer],
        [f"select id from docs left join ({inner}) h using (id) where {tag} and h.id not null"],
        [f"delete from docs where {rng.choice([exists, among])}", missing.format("docs")],
        [f"update docs set mark = 1 where {exists}", marked],
        [f"update docs set mark = 1 from ({inner}) h where h.id = docs.id and {tag}", marked],
        [f"delete from v where rowid in (select v.rowid {joined})", missing.format("v")],
    ]
    if not others and tag == "true":
        shapes += 3 * [
            [f"delete {source()}", missing.format("v")],
            [f"update v set rowid = rowid + 1000 {source()[len('from v') :]}", missing.format("v")],
        ]
    if rng.random() < 0.15:
        return [f"select docs.id {joined} {page}"], f"{wanted} {page}"
    return rng.choice(shapes), wanted


def script_of(seed):
    """Give a script that prints each case's ids and then the right ones, and give the cases."""
    rng = random.Random(seed)
    script, cases = [tables(rng)], [case(rng) for _ in range(120)]
    listed = "select json_group_array(id) from ({})"
    for (*writes, found), wanted in cases:
        steps = [listed.format(wanted), "begin", *writes, listed.format(found), "rollback"]
        script += [f"{step};" for step in steps]
    return "\n".join(script), cases


@pytest.mark.parametrize("seed", range(16))
def test_each_shape_agrees_with_a_plain_table(seed):
    """The program runs it, so that PATH chooses the version of SQLite."""
    script, cases = script_of(seed)
    command = ["sqlite3", "-bail", "-cmd", f'.load "{EXTENSION}"']
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    lists = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.stderr == "", cases[len(lists) // 2]
    for (statements, _), wanted, found in zip(cases, lists[::2], lists[1::2], strict=True):
        assert sorted(found) == sorted(wanted), statements
    assert sum(map(bool, lists)) > len(lists) / 3


@pytest.fixture(scope="module")
def db():
    db = connect()
    db.executescript(tables(random.Random(0)))
    return db


@pytest.mark.parametrize("name", ["k", "recall", "confidence", "query_label"])
@pytest.mark.parametrize(
    "form",
    [
        *(
            f"{{}} {operator} 1"
            for operator in ["<", "<=", ">", ">=", "!=", "is", "is not", "like"]
        ),
        "{} is null",
        "{} is not null",
        "{} between 0 and 5",
        "{} in (0.5, 1)",
        "{} not in (0.5, 1)",
        "{0} = 0.5 or {0} = 1",
    ],
)
@pytest.mark.parametrize(
    "verb", ["select * from v", "delete from v", "update v set rowid = -rowid"]
)
def test_a_setting_takes_only_equality(db, verb, name, form):
    with pytest.raises(sqlite3.OperationalError, match=f'only as "{name} = '):
        column(db, f"{verb} where embedding match ? and ({form.format(name)})", Q)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("v where embedding match ?1 and +k = 5", "k = 10"),
        ("v where embedding match ?1 and k = null", "k is NULL"),
        ("v where embedding match ?1 and recall = null", "recall is NULL"),
        ("v where embedding match ?1 and (k = 5 or rowid % 2)", "k = 10"),
        ("v cross join cfg where embedding match ?1 and k = n", "CROSS JOIN"),
        ("v cross join cfg where embedding match ?1 and k = 5 and recall = target", "CROSS JOIN"),
        (
            "v cross join q where distance < length(e) and embedding match e and ?1 not null",
            "MATCH",
        ),
        ("docs left join v on v.rowid = id and embedding match ?1 where k = 5", "k = 10"),
        ("docs left join v on v.rowid = id where k = 5 and embedding match ?1", "ON clause"),
        ("v where embedding match ?1 and embedding match zeroblob(32) and k = 5", "write one"),
        ("v where not embedding match ?1", "write one"),
        ("v where distance < 2 and ?1 not null", "MATCH"),
        ("v where ?1 not null order by distance limit 5", "MATCH"),
        ("v where embedding match ?1 and k = 5" + 32 * " and k = 5" + " and rowid in (1, 2)", "32"),
    ],
)
def test_what_cannot_be_one_search_is_refused(db, source, words):
    with pytest.raises(sqlite3.OperationalError, match=words):
        column(db, f"select v.rowid from {source}", Q)


def test_each_row_of_another_table_has_its_own_range(db):
    sql = """select u.id, v.rowid from v, users u where embedding match ? and k = 5
             and v.rowid between u.lo and u.hi order by u.id, distance"""
    users = db.execute("select * from users order by id").fetchall()
    wanted = [(u, i) for u, lo, hi in users for i in nearest(ROWS, Q, 5, range(lo, hi + 1))]
    assert db.execute(sql, [Q]).fetchall() == wanted


def test_an_outer_join_marks_the_nearest(db):
    sql = """select id from docs left join v on v.rowid = id and embedding match ? and k = 5
             where distance + 0 is not null order by distance"""
    assert column(db, sql, Q) == nearest(ROWS, Q, 5)


def test_two_searches_can_be_united(db):
    sql = "select rowid from v where embedding match ? and k = 5 or embedding match ? and k = 3"
    wanted = {*nearest(ROWS, Q, 5), *nearest(ROWS, ROWS[0], 3)}
    assert sorted(column(db, sql, Q, ROWS[0])) == sorted(wanted)


def test_the_forms_that_the_manual_gives(db):
    sql = "select rowid from v where embedding match ? and k = 5"
    assert column(db, f"{sql} and rowid in (select value from json_each(?))", Q, "[17]") == [17]
    wanted = sorted(i for i in nearest(ROWS, Q, 5) if i > 100)
    assert sorted(column(db, f"{sql} and +rowid > 100", Q)) == wanted
    wanted_one = f"{sql} and ? >= rowid and +rowid = ?"
    fifth = nearest(ROWS, Q, 5, range(50))[-1]
    assert column(db, wanted_one, Q, 49, fifth) == [fifth]
    pairs = """select count(*) from v a, v b where a.embedding match ?1 and a.k = 5
               and b.embedding match ?1 and b.k = 5 and +a.rowid < +b.rowid"""
    assert column(db, pairs, Q) == [10]
    view = "select rowid as id from v where embedding match ? and k = 5"
    sql = f"with hits as ({view}) select id from hits where +id > 100"
    assert sorted(column(db, sql, Q)) == wanted


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A table whose searches are approximate."""
    path = tmp_path_factory.mktemp("plans") / "db"
    db = filled(vectors(6000), path, ", recall=0.8")
    db.execute("create table docs as select rowid as id from v")
    db.execute("create index by_id on docs(id)")
    return path


PAGED = [
    "v where embedding match ? and k = 100",
    "v where embedding match ? and k = 100 order by distance",
    "v where embedding match ? order by distance",
    "v where embedding match ?",
    "v join docs on id = v.rowid where embedding match ? and k = 100 order by distance",
    "v join docs on id = v.rowid where embedding match ? and id % 2 order by distance",
]


@pytest.mark.parametrize("source", PAGED)
def test_pages_repeat_no_row_while_other_queries_teach_the_index(large, source):
    db, queries = connect(large), vectors(100, seed=3)
    pages = [[] for _ in queries]
    for offset in range(0, 100, 10):
        for ids, query in zip(pages, queries, strict=True):
            ids += column(db, f"select v.rowid from {source} limit 10 offset ?", query, offset)
    assert [len(set(ids)) for ids in pages] == [100] * len(queries)


@pytest.mark.parametrize("source", PAGED[1:3])
def test_pages_repeat_no_row_when_each_has_a_new_connection(large, source):
    sql = f"select rowid from {source} limit 10 offset ?"
    for query in vectors(5, seed=3):
        ids = {i for at in range(0, 50, 10) for i in column(connect(large), sql, query, at)}
        assert len(ids) == 50


def test_a_page_can_continue_from_the_last_row_of_another_connection(large):
    sql = """select distance, rowid from v where embedding match ? and k = 100
             and (distance, +rowid) > (?, ?) order by distance, rowid limit 10"""
    rows = [(-1, 0)]
    for query in vectors(9, seed=5):
        db = connect(large)
        column(db, f"select rowid from {PAGED[0]}", query)
        rows += db.execute(sql, [Q, *rows[-1]]).fetchall()
    assert len({row[1] for row in rows[1:]}) == 90


def test_a_search_that_is_run_for_each_row_has_one_answer(large):
    db = connect(large)
    sql = """select count(*) from docs where
             (select count(*) from v where embedding match ? and k = 20 and v.rowid = id)"""
    assert [column(db, sql, query)[0] for query in vectors(10, seed=4)] == [20] * 10


def test_an_answer_is_not_kept_past_a_change(large):
    db = connect(large)
    sql = "select rowid from v where embedding match ? and k = 1"
    before = column(db, sql, Q)
    db.execute("begin")
    db.execute("insert into v(rowid, embedding) values (-5, ?)", [Q])
    assert column(db, sql, Q) == [-5]
    db.execute("rollback")
    assert column(db, sql, Q) == before
