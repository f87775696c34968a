-- letter case, quotes and comments
SELECT /*+ a hint */ "Title", REGION.Region /* a remark */ FROM Region WHERE title <> 'it''s';
-- stars
select s.* exclude (name), r.* replace (r.region * 2 as region) from store s join region r on s.region = r.region;
-- FROM first
from region select title where region > 1;
-- aliases in later clauses
select region + 1 as next, next * 2 as twice, count(*) as n from store where twice > 2 group by next
having n > 1 order by -twice;
-- a column wins over an alias, but not in ORDER BY
select -region as region from region where region > 1 order by region limit 2;
-- positions and ALL
select region, store % 2, max(name) from store group by 1, 2 order by all desc;
-- VALUES and column aliases
select title, word, amount from (values (0, 'a', 1), (1, null, 2.5), (7, 'c', null)) v(n, word, amount)
left join region r(n) using (n);
-- NATURAL joins and joins in parentheses
select * from region natural full join (store join offer using (store)) where percent > 55 or percent is null;
-- LATERAL
select title, stores from region, lateral (select count(*) as stores from store where store.region = region.region);
-- FETCH FIRST
select name from store order by name desc offset 2 rows fetch first 3 rows only;
-- INTERSECT binds tighter than UNION
select 9 union select region from store intersect (select region from region except select 1) order by 1 limit 4;
-- CTEs that read each other and hide a table
with region(n) as (select distinct region from store), pairs as (select a.n, b.n as m from region a, region b)
select n, sum(m) from pairs where n > m group by n;
-- ANY and ALL
select region, region > any (select region from store), region >= all (select store from store where store < 4) from region;
-- several columns with IN
select count(*) from sale where (item, store) in (select item, store from offer);
