-- every type comes back as it went in
select * from sale;
-- ranges, lists and NULLs in code space
select id from sale where cents between 1000 and 9000000 and (units in (1, 5, 7) or units is null)
  and not (colour >= 'dun') and day <> 20200101 and shipped < date '2021-06-01' and not gift;
-- constants outside the column's range
select count(*) from sale where units < 1000 and cents > -5 and colour <> 'absent' and buyer is not null;
-- nothing matches
select id, colour from sale where colour = 'absent';
-- segments are skipped
select count(*), min(id), max(id) from sale where id between 1500 and 2100 or id > 4990;
-- predicates over several columns
select id from sale where units * 200000 > cents and (weight > 12.5 or big < 0) and vast > 0;
-- an empty table
select count(*), min(label), sum(item) from vacant;
-- no table
select 1 + 2, 'text', null;
