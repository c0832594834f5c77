-- sqlite3 -cmd '.load PREFIX/lib/faiss_aps_sqlite' < search.sql
create table words(id integer primary key, word text, kind text);
create virtual table v using faiss_aps(dim=3, metric=cosine);

insert into words values (1, 'cat', 'animal'), (2, 'dog', 'animal'), (3, 'oak', 'plant');
insert into v(rowid, embedding) values (1, '[9, 1, 0]'), (2, '[8, 3, 0]'), (3, '[0, 2, 9]');

-- The two nearest words.
select word, round(distance, 3) from v join words on id = v.rowid
where embedding match '[1, 0.1, 0]' and k = 2 and recall = 0.95
order by distance;

-- The nearest plant.
select rowid, round(distance, 3) from v
where embedding match '[1, 0.1, 0]' and rowid in (select id from words where kind = 'plant')
order by distance limit 1;

select faiss_aps_statistics('v') ->> 'rows';
