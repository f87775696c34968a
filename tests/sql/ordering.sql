-- NULLs first and last
select id from sale order by colour desc nulls first, units nulls last, gift desc, id;
-- keys that need several words
select id from sale order by weight desc, vast nulls first, big desc, id;
-- top k
select id, note from sale where units > 3 order by price desc, id limit 7 offset 2;
-- a limit alone
select id, cents from sale where units = 17 limit 5;
-- a limit of nothing
select id from sale order by cents limit 0;
-- an offset past the end
select title from region order by title offset 9;
-- new texts
select upper(note) || colour as loud, count(*) from sale where id < 300 group by loud order by loud;
