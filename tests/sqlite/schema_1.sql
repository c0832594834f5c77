-- How schema_1.db.gz was made: a layout and a whole saved index, each with changes since.
pragma page_size = 1024;
create virtual table flat using faiss_aps(dim=2, recall=0.9);
create virtual table coded using faiss_aps(dim=2, recall=0.9, index='IVF8,PQ1x4np,Rerank');
insert into coded(rowid, embedding)
  select value, json_array(value % 1009, value % 13) from generate_series(1, 4200);
insert into flat(rowid, embedding) select rowid, embedding from coded where rowid <= 1200;
delete from flat where rowid = 501;
update flat set embedding = '[500, 7]' where rowid = 3;
delete from coded where rowid = 501;
update coded set embedding = '[500, 7]' where rowid = 3;
vacuum;
